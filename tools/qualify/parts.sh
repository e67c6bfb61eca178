# The parts of the qualification, in order. They run in the archive's folder.
#
#   part NAME WEIGHT COMMAND...        WEIGHT is about the seconds that it is sure to get
#   optional NAME WEIGHT COMMAND...    the same, but skipped if the program is not installed
#
# A command that exits with status 77 is skipped too. $short is empty, or else asks for small sizes.

python=${PYTHON:-python3}
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
export RADISH_TEST_BINARY=$PWD/radish HF_HUB_OFFLINE=1

part doctor 60 ./radish doctor --device cuda

# Real models need a network, and the load test and the tests of ranks have parts of their own.
for package in $(<tests/packages); do
	part "tests/$package" 20 env -C "tests/$package" ./test -test.v ${short:+-test.short} \
		-test.run "$(<tests/pattern)" -test.skip 'RealModel|SmolLM2|^TestCUDARanks|^TestCUDAEqualBitsUnderLoad$'
done

for tool in memcheck racecheck synccheck; do
	optional "sanitizer/$tool" 10 compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 20 \
		tests/kernels/cuda/test -test.v -test.run '^TestEveryKernel'
done

optional transformers 40 "$python" against_transformers.py ./radish tokenizer ${short:+--small}

part load 20 tests/e2e/test -test.v -test.run '^TestCUDAEqualBitsUnderLoad$'

part bench 120 ./radish doctor --device cuda --bench
optional bench/pytorch 60 "$python" beside_pytorch.py gpu_baseline.py "$report"

# These take no time from the others on a host with one card.
if (($(nvidia-smi -L 2>/dev/null | grep -c '^GPU') > 1)); then
	for package in kernels/cuda internal/cli/doctor internal/engine e2e; do
		part "ranks/$package" 40 env -C "tests/$package" ./test -test.v ${short:+-test.short} -test.run '^TestCUDARanks'
	done
	part ranks/bench 60 ./radish doctor --device cuda --tp-size 2 --bench
else
	part ranks 0 sh -c 'echo "It needs several cards, and nvidia-smi does not list two."; exit 77'
fi

# A server that steps down still passes its test, so this is where that shows.
part features 1 sh -c '! cat "$RADISH_KERNEL_CACHE"/turned-off-*.json 2>/dev/null && echo "No start had to turn a feature off."'
