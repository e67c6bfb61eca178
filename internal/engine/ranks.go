package engine

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"time"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/ranks"
	"radish/internal/compute/shard"
	"radish/internal/host"
	"radish/internal/nvidia"
	"radish/kernels"
	"radish/kvpool"
)

// Parallelism is the operator's choice of how many devices compute the model together. Its zero value is one.
type Parallelism struct {
	// Ranks counts the devices. ExpertRanks is as in shard.Size.
	Ranks, ExpertRanks int
	// GPUStep is the distance between the ordinals of two ranks' cards. The default is 1.
	GPUStep int
	// Timeout bounds a rank's wait for the others. The default is DefaultRankTimeout.
	Timeout time.Duration
}

// DefaultRankTimeout is that of --dist-timeout.
const DefaultRankTimeout = 5 * time.Minute

// Size returns how the model is divided.
func (p Parallelism) Size() shard.Size {
	return shard.Size{Ranks: max(1, p.Ranks), ExpertRanks: max(1, p.ExpertRanks)}
}

func (p Parallelism) timeout() time.Duration { return cmp.Or(p.Timeout, DefaultRankTimeout) }

func (p Parallelism) validate() error {
	switch size := p.Size(); {
	case p.Ranks < 0 || p.Ranks > shard.MaxRanks:
		return fmt.Errorf("--tp-size %d is out of range; give a number from 1 to %d", p.Ranks, shard.MaxRanks)
	case p.ExpertRanks < 0 || size.Ranks%size.ExpertRanks != 0:
		return fmt.Errorf("--ep-size %d does not divide --tp-size %d, which counts all the ranks; give both the same number, or --tp-size a multiple", p.ExpertRanks, size.Ranks)
	case p.GPUStep < 0 || p.Timeout < 0:
		return errors.New("--gpu-id-step and --dist-timeout must be positive")
	}
	return nil
}

// GPUOf returns the ordinal of the card of one of this machine's ranks.
func (o Options) GPUOf(localRank int) int { return o.GPU + localRank*max(1, o.Parallelism.GPUStep) }

// OpenRanks opens the devices of the ranks that options ask for, and joins them. passedOver is as in OpenDevice.
func OpenRanks(options Options, dtype kernels.DType) (group *ranks.Group, passedOver, err error) {
	size := options.Parallelism.Size()
	nvidia.KeepNCCLOnLoopback()
	locals, passedOver, err := openLocalRanks(options, dtype, machineRanks{count: size.Ranks})
	if err != nil {
		return nil, nil, err
	}
	group, err = ranks.NewGroup(locals[0], asRanks(locals[1:]), size.ExpertRanks, options.Parallelism.timeout())
	return group, passedOver, err
}

// machineRanks are those of a group that are on this machine.
type machineRanks struct {
	first, count int
	// program is ranks.LocalOptions.Program.
	program func(name string) (*program.Program, error)
}

// openLocalRanks opens them one after another. The first decides between the GPUs and the CPU.
func openLocalRanks(options Options, dtype kernels.DType, own machineRanks) (locals []*ranks.Local, passedOver, err error) {
	options.Threads = max(1, cmp.Or(options.Threads, host.Threads(host.Root, runtime.NumCPU()))/own.count)
	for i := range own.count {
		rankOptions := options
		rankOptions.GPU = options.GPUOf(i)
		local, err := ranks.OpenLocal(ranks.LocalOptions{
			Index: own.first + i, Program: own.program,
			HostMemory: func() ranks.HostMemory { return readHostMemory(own.count) },
			Open: func() (device compute.Device, err error) {
				if i > 0 {
					return openLike(rankOptions, dtype)
				}
				device, passedOver, err = OpenDevice(rankOptions, dtype)
				if err == nil {
					options.Device = device.Info().Kind
				}
				return device, err
			},
			CheckKernels: func(device compute.Device, p *program.Program) error {
				if i > 0 && rankOptions.Device == "cpu" { // They all have one processor.
					return nil
				}
				return checkKernels(device, p, rankOptions)
			},
		})
		if err == nil {
			locals = append(locals, local)
			continue
		}
		for _, opened := range locals {
			_ = opened.Close() // The first error is the one that explains.
		}
		if i > 0 && options.Device != "cpu" {
			err = fmt.Errorf("--tp-size %d needs %d GPUs here, up to GPU %d, but cannot use GPU %d: %w; lower --tp-size, or check --base-gpu-id, --gpu-id-step and CUDA_VISIBLE_DEVICES",
				options.Parallelism.Ranks, own.count, options.GPUOf(own.count-1), rankOptions.GPU, err)
		}
		return nil, nil, err
	}
	return locals, passedOver, nil
}

// openLike opens the kind of device that options name, and no other.
func openLike(options Options, dtype kernels.DType) (compute.Device, error) {
	if options.Device == "cpu" {
		return openCPU(options, dtype)
	}
	return openGPU(options, dtype)
}

// RankMemories returns what a model could use of each of a group's devices now.
func RankMemories(group *ranks.Group) ([]kvpool.Memory, error) {
	replies, err := group.Memories()
	if err != nil {
		return nil, fmt.Errorf("cannot read the devices' memory: %w", err)
	}
	var memories []kvpool.Memory
	for _, reply := range replies {
		memories = append(memories, usableMemory(group.Info(), reply.Memory, reply.HostMemory))
	}
	return memories, nil
}

// poorestMemory returns what every rank has, since all get one budget.
func poorestMemory(group *ranks.Group) (kvpool.Memory, error) {
	memories, err := RankMemories(group)
	if err != nil {
		return kvpool.Memory{}, err
	}
	least := memories[0]
	for _, memory := range memories {
		least.TotalBytes = min(least.TotalBytes, memory.TotalBytes)
		least.AvailableBytes = min(least.AvailableBytes, memory.AvailableBytes)
		least.HostTotalBytes = min(least.HostTotalBytes, memory.HostTotalBytes)
		least.HostAvailableBytes = min(least.HostAvailableBytes, memory.HostAvailableBytes)
	}
	return least, nil
}

// targetProgram is the name by which ranks know the program of the model that is served.
const targetProgram = "target"

// checkKernels checks those of a program on the device, or on each rank.
func (s *starter) checkKernels(p *program.Program) error {
	if s.group != nil {
		return s.group.CheckKernels(p)
	}
	return checkKernels(s.device, p, s.options)
}
