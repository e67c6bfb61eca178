//go:build nccl

package nvidia

import (
	"bytes"
	"context"
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"radish/internal/compute"
	"radish/internal/nvidia/locate"
)

// tools/test_nccl runs these tests, and sets the folders of the two libraries.

func openNCCLIn(t *testing.T, variable string) *NCCL {
	t.Helper()
	folder := os.Getenv(variable)
	t.Setenv(locate.PathVariable, folder)
	n, err := OpenNCCL(Card{DriverVersion: 13000}, "")
	if err != nil || folder == "" || !strings.HasPrefix(n.Path, folder) {
		t.Fatalf("the search of %q gives %+v, %v", folder, n, err)
	}
	if want := locate.NCCL.Wheel(13).Version; n.Version != want {
		t.Fatalf("its version is %s, and install-libraries fetches %s", n.Version, want)
	}
	return n
}

func TestEveryCallArrivesAsTheHeaderDeclaresIt(t *testing.T) {
	n := openNCCLIn(t, "NCCL_RECORDER")
	id, err := n.NewGroupID()
	if err != nil {
		t.Fatal(err)
	}
	life, abort := context.WithCancel(t.Context())
	defer abort()
	stream := &Stream{handle: 0x50}
	comm, err := new(Context).Join(life, n, stream, compute.Membership{GroupID: id, Rank: 1, Ranks: 2, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	for _, datum := range []Datum{Float16, BFloat16, Float32} {
		comm.AllReduce(0x100, 1<<33, datum)
	}
	comm.AllGather(0x200, 0x100, 32)
	comm.AllToAll(0x200, 0x100, 16)
	abort()
	<-comm.released
	const want = `rank 1 of 2, right id, right config
sum 8589934592 f16 from 0x100 to 0x100 on 0xc0 0x50
sum 8589934592 bf16 from 0x100 to 0x100 on 0xc0 0x50
sum 8589934592 f32 from 0x100 to 0x100 on 0xc0 0x50
gather 32 u8 from 0x100 to 0x200 on 0xc0 0x50
{
send 16 u8 from 0x100 to rank 0 on 0xc0 0x50
receive 16 u8 from rank 0 to 0x200 on 0xc0 0x50
send 16 u8 from 0x110 to rank 1 on 0xc0 0x50
receive 16 u8 from rank 1 to 0x210 on 0xc0 0x50
}
abort 0xc0
`
	record, _ := n.lib.invoke("ncclGetLastError", 0)
	if got := goString(record); got != want || stream.Err() != nil {
		t.Errorf("the library got\n%s\nand the stream has the error %v", got, stream.Err())
	}
}

func TestNVIDIAsLibraryRunsUntilItNeedsACard(t *testing.T) {
	t.Setenv("NCCL_SOCKET_IFNAME", "")
	t.Setenv("NCCL_COMM_ID", "")
	os.Unsetenv("NCCL_COMM_ID")
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	KeepNCCLOnLoopback()
	n := openNCCLIn(t, "NCCL_WHEEL")
	// It must see the setting before it opens a socket.
	if value, _ := n.lib.invoke("getenv", uintptr(pointer(cString("NCCL_SOCKET_IFNAME")))); goString(value) != "lo" {
		t.Fatalf("C has the interface %q", goString(value))
	}
	for _, name := range strings.Fields("CommGetAsyncError CommAbort AllReduce AllGather Send Recv GetLastError") {
		if _, err := n.lib.find("nccl" + name); err != nil {
			t.Error(err)
		}
	}

	id, err := n.NewGroupID()
	if loopback := []byte{127, 0, 0, 1}; err != nil || !bytes.Contains(id, loopback) {
		t.Fatalf("the id is %x, %v, and should have the address of a socket on loopback", id, err)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := errors.Join(n.call("ncclGroupStart"), n.call("ncclGroupEnd")); err != nil {
		t.Error(err)
	}
	if err := n.call("ncclGroupEnd"); err == nil || !strings.Contains(err.Error(), "not in a group call") {
		t.Errorf("a group that was never started ends with %v", err)
	}
	comm, err := new(Context).Join(t.Context(), n, &Stream{}, compute.Membership{GroupID: id, Ranks: 2, Timeout: time.Minute})
	t.Log(err)
	if err == nil || !strings.Contains(err.Error(), "unhandled cuda error") || strings.Contains(err.Error(), "\n") {
		t.Errorf("joining without a card gives %v", err)
	}
	<-comm.released
}
