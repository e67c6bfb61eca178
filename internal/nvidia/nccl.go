package nvidia

import (
	"fmt"
	"math"
	"os"
	"strings"
	"sync"

	"github.com/ebitengine/purego"

	"radish/internal/nvidia/locate"
)

const (
	// oldestNCCL is the first release series that has wheels for CUDA 13, and so for every card that Radish knows.
	oldestNCCL = 22700
	// ncclHeader is the version of the nccl.h that ncclConfig follows. Other releases go by it and by the size.
	ncclHeader = 22809

	ncclInProgress = 7
	ncclSum        = 0
)

// Datum is an ncclDataType_t.
type Datum uintptr

// The types that ranks exchange.
const (
	Byte     Datum = 1
	Float16  Datum = 6
	Float32  Datum = 7
	BFloat16 Datum = 9
)

// uniqueID is an ncclUniqueId.
type uniqueID struct{ bytes [128]byte }

// ncclConfig is an ncclConfig_t. The blanks are netName and commName, which stay null.
type ncclConfig struct {
	size                                          uint64
	magic, version                                uint32
	blocking, cgaClusterSize, minCTAs, maxCTAs    int32
	_                                             uintptr
	splitShare, trafficClass                      int32
	_                                             uintptr
	collnetEnable, ctaPolicy, shrinkShare         int32
	nvlsCTAs, channelsPerNetPeer, nvlinkScheduled int32
}

// nonblockingConfig is NCCL_CONFIG_INITIALIZER with blocking set to 0.
func nonblockingConfig() *ncclConfig {
	const unset = math.MinInt32
	return &ncclConfig{
		size: uint64(SizeOf[ncclConfig]()), magic: 0xcafebeef, version: ncclHeader, blocking: 0,
		cgaClusterSize: unset, minCTAs: unset, maxCTAs: unset, splitShare: unset, trafficClass: unset,
		collnetEnable: unset, ctaPolicy: unset, shrinkShare: unset, nvlsCTAs: unset, channelsPerNetPeer: unset, nvlinkScheduled: unset,
	}
}

// NCCL is NVIDIA's library of collectives. It serves one rank.
type NCCL struct {
	// Version is such as "2.28.9".
	Version, Path string

	lib *library
	// initRank is ncclCommInitRankConfig. It takes the id by value: on the stack on amd64, and as a pointer
	// to a copy on arm64. RegisterFunc knows both conventions, and SyscallN neither.
	initRank func(comm *uintptr, ranks int32, id uniqueID, rank int32, config *ncclConfig) int32
}

// setDefault sets a variable of the environment, which NCCL then reads, unless the operator has.
func setDefault(name, value string) {
	if os.Getenv(name) == "" {
		os.Setenv(name, value)
	}
}

// KeepNCCLOnLoopback is for a group whose ranks are all on this machine. NCCL would otherwise listen on
// the network, with no authentication. It must come before any other use of NCCL.
func KeepNCCLOnLoopback() { setDefault("NCCL_SOCKET_IFNAME", "lo") }

// By default NCCL connects each algorithm at its first use, and would so take memory after the pool has.
var connectAtStart = sync.OnceFunc(func() { setDefault("NCCL_RUNTIME_CONNECT", "0") })

// OpenNCCL finds an NCCL that is new enough. It prefers the copy that was installed with the NVRTC at
// nvrtcPath, which may be empty.
func OpenNCCL(card Card, nvrtcPath string) (*NCCL, error) {
	connectAtStart()
	n := &NCCL{}
	if err := openFirst(locate.NCCL, locate.This.Candidates(locate.NCCL, card.DriverMajor(), nvrtcPath), n.adopt); err != nil {
		return nil, err
	}
	return n, nil
}

func (n *NCCL) adopt(lib *library) error {
	lib.explainWith("ncclGetErrorString")
	var code int32
	if err := lib.call("ncclGetVersion", uintptr(pointer(&code))); err != nil {
		return err
	}
	if code < oldestNCCL {
		return fmt.Errorf("NCCL %s (%s) is too old: Radish needs %s or later", ncclRelease(code), lib.path, ncclRelease(oldestNCCL))
	}
	initRank, err := lib.find("ncclCommInitRankConfig")
	if err != nil {
		return err
	}
	purego.RegisterFunc(&n.initRank, initRank)
	n.lib = lib
	n.Version = ncclRelease(code)
	n.Path = lib.path
	return nil
}

// ncclRelease undoes the header's NCCL_VERSION, which had one digit fewer up to 2.8.
func ncclRelease(code int32) string {
	unit := int32(10000)
	if code < unit {
		unit = 1000
	}
	return fmt.Sprintf("%d.%d.%d", code/unit, code%unit/100, code%100)
}

// errorOf explains a status, with NCCL's own last message. A call that is in progress has not failed.
func (n *NCCL) errorOf(call string, status int32) error {
	if status == 0 || status == ncclInProgress {
		return nil
	}
	text := fmt.Sprintf("%s (status %d)", n.lib.explain(status), status)
	last, err := n.lib.invoke("ncclGetLastError", 0)
	if detail := strings.Join(strings.Fields(goString(last)), " "); err == nil && detail != "" {
		text += ": " + detail
	}
	return &StatusError{Call: call, Status: status, text: text}
}

//go:uintptrescapes
func (n *NCCL) call(name string, args ...uintptr) error {
	result, err := n.lib.invoke(name, args...)
	if err != nil {
		return err
	}
	return n.errorOf(name, int32(result))
}

// NewGroupID returns what all ranks pass to Join. The real library starts to listen for them.
func (n *NCCL) NewGroupID() ([]byte, error) {
	var id uniqueID
	if err := n.call("ncclGetUniqueId", uintptr(pointer(&id))); err != nil {
		return nil, err
	}
	return id.bytes[:], nil
}
