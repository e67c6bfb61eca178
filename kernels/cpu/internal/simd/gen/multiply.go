package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const cacheLine = 64

// lookAhead is how far beyond its loads a kernel prefetches each panel, in bytes. The processor's own
// prefetcher starts late after each page boundary. Every prefetch is to the first-level cache: on Zen 5,
// those to the second level barely shortened the wait for memory.
const lookAhead = 1024

// widestGroup returns how many panels a tile of so many rows may cover at once. A short tile needs
// several, to hide the latency of its few accumulators and to read memory in several streams.
func widestGroup(rows int) int { return max(1, 5-rows) }

// strided addresses equally spaced streams with one register for every three of them.
type strided struct {
	bases  []reg.Register
	stride reg.Register
}

func newStrided(first, stride reg.Register, streams int) strided {
	s := strided{bases: []reg.Register{first}, stride: stride}
	for i := 3; i < streams; i += 3 {
		base := GP64()
		LEAQ(s.at(i-1, 0), base)
		ADDQ(stride, base)
		s.bases = append(s.bases, base)
	}
	return s
}

func (s strided) at(stream, offset int) Mem {
	if stream%3 == 0 {
		return at(s.bases[stream/3], offset)
	}
	return at(s.bases[stream/3], offset).Idx(s.stride, uint8(stream%3))
}

// multiply writes the kernel for a tile of rows by panels, which it repeats for groups of panels.
// Each output has one accumulator, and takes its products in the order of k.
func multiply(set isa, f element, rows, panels int) {
	kernel(fmt.Sprintf("multiply%s%dx%d", f, rows, panels), set, "func(a *float32, aStride int, b *uint16, "+
		"bStride, depth int, start *float32, startStride int, c *float32, cStride, groups int, ahead *uint16, aheadStep int)")
	groups, ahead, firstPanel := argument("groups"), argument("ahead"), argument("b")
	column := GP64() // in bytes
	XORQ(column, column)
	rowBytes := set.bytes()
	if f == f32 || f == bf16Pairs {
		rowBytes *= 2
	}
	accumulate := func(weights, x, sum Op) { VFMADD231PS(weights, x, sum) }
	if f == bf16Pairs {
		accumulate = dotBF16
	}
	var upperHalf reg.VecVirtual
	if f == bf16 {
		upperHalf = set.bits(0xffff0000)
	}
	sums := make([][]reg.VecVirtual, rows)
	for r := range sums {
		for range 2 * panels {
			sums[r] = append(sums[r], set.vector())
		}
	}
	// eachSum pairs the accumulators with their places in the matrix that starts at pointer.
	eachSum := func(pointer, stride reg.Register, move func(place Mem, sum reg.VecVirtual)) {
		ADDQ(column, pointer)
		for _, row := range sums {
			for i, sum := range row {
				move(at(pointer, i*set.bytes()), sum)
			}
			ADDQ(stride, pointer)
		}
	}

	repeat("group", groups, 1, func() {
		for _, row := range sums {
			for _, sum := range row {
				set.xor(sum, sum, sum)
			}
		}
		start := argument("start")
		TESTQ(start, start)
		JE(LabelRef("started"))
		eachSum(start, argument("startStride"), func(place Mem, sum reg.VecVirtual) { VMOVUPS(place, sum) })
		Label("started")
		// An early store claims each line of C while the sums are being made. The late ones would wait
		// for it, and so would the atomic instruction that takes the next task.
		eachSum(argument("c"), argument("cStride"), func(place Mem, sum reg.VecVirtual) {
			if place.Disp%cacheLine == 0 {
				VMOVUPS(sum, place)
			}
		})

		a, panel := newStrided(argument("a"), argument("aStride"), rows), GP64()
		MOVQ(firstPanel, panel)
		b := newStrided(panel, argument("bStride"), panels)
		steps := func(count int, prefetching bool) {
			for k := range count {
				if prefetching && k*rowBytes%(2*cacheLine) == 0 {
					PREFETCHT0(at(ahead, 0))
					ADDQ(slot("aheadStep"), ahead)
				}
				var x reg.VecVirtual
				for p := range panels {
					// Every line is asked for. With every other one, a step of few rows took a third longer.
					for line := k * rowBytes; line < (k+1)*rowBytes && line%cacheLine == 0; line += cacheLine {
						PREFETCHT0(b.at(p, line+lookAhead))
					}
					low, high := widen(set, f, b.at(p, k*rowBytes), upperHalf)
					for r := range rows {
						if rows > 1 || p == 0 {
							x = set.broadcast(a.at(r, 4*k))
						}
						accumulate(low, x, sums[r][2*p])
						accumulate(high, x, sums[r][2*p+1])
					}
				}
			}
			advance(4*count, a.bases...)
			advance(count*rowBytes, b.bases...)
		}

		unroll := 4 * cacheLine / rowBytes
		if panels > 1 {
			unroll /= 2
		}
		depth := argument("depth")
		SUBQ(U8(unroll-1), depth)
		JLE(LabelRef("rest"))
		repeat("unrolled", depth, unroll, func() { steps(unroll, panels == 1) })
		Label("rest")
		ADDQ(U8(unroll-1), depth)
		JE(LabelRef("store"))
		repeat("single", depth, 1, func() { steps(1, false) })

		Label("store")
		eachSum(argument("c"), argument("cStride"), func(place Mem, sum reg.VecVirtual) { VMOVUPS(sum, place) })
		advance(2*panels*set.bytes(), column)
		for range panels {
			ADDQ(b.stride, firstPanel)
		}
	})
	leave()
}

// widen loads one k of a panel as its lower and upper columns.
func widen(set isa, f element, from Mem, upperHalf reg.VecVirtual) (low, high reg.VecVirtual) {
	if f == f32 || f == bf16Pairs {
		return set.load(from), set.load(from.Offset(set.bytes()))
	}
	low, high = set.vector(), set.vector()
	if f == f16 {
		VCVTPH2PS(from, low)
		VCVTPH2PS(from.Offset(set.bytes()/2), high)
		return low, high
	}
	VMOVUPS(from, high)
	VPSLLD(U8(16), high, low)
	set.and(upperHalf, high, high)
	return low, high
}
