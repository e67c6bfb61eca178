package nodes

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"net"
	"slices"
	"testing"

	"radish/internal/compute/ranks"
	"radish/internal/zmtp"
)

// receiveFrom returns what a link makes of a peer that sends these bytes after its greeting, and closes.
func receiveFrom(t *testing.T, sent []byte) error {
	socket := dial(t, listenOnce(t, func(socket net.Conn) {
		if _, err := zmtp.Handshake(socket, zmtp.Router, maxFrameBytes); err == nil {
			_, _ = socket.Write(sent)
		}
	}))
	defer socket.Close()
	conn, err := zmtp.Handshake(socket, zmtp.Dealer, maxFrameBytes)
	check(t, err)
	_, err = newLink("the head", socket, conn, patience).receive()
	return err
}

// longFrame is ZMTP's frame with a size of eight bytes.
func longFrame(body []byte) []byte {
	return slices.Concat(binary.BigEndian.AppendUint64([]byte{2}, uint64(len(body))), body)
}

func TestAMessageThatIsCutShortEndsTheLink(t *testing.T) {
	var stream bytes.Buffer
	m := &message{}
	m.pack(filled[ranks.Call]())
	check(t, gob.NewEncoder(&stream).Encode(m))
	whole := stream.Bytes()
	check(t, receiveFrom(t, longFrame(whole)))
	for end := len(whole) - 1; end >= 0; end -= 37 {
		wantError(t, receiveFrom(t, longFrame(whole)[:end]), "the head closed its connection")
		wantError(t, receiveFrom(t, longFrame(whole[:end])), "the head closed its connection")
	}
}

func TestALargeMessageCrossesInFramesOfBoundedSize(t *testing.T) {
	head := listen(t, 2, 1, patience)
	node := join(t, head.nodeConfig, 1)
	large := bytes.Repeat([]byte("1234567"), maxFrameBytes/3)
	replies := ask(head.gather(t)[0], &ranks.Call{Bytes: large})
	got := await(t, node.ranks[0].calls)
	got.done(&ranks.Reply{Bytes: got.call.Bytes})
	if reply := await(t, replies); !bytes.Equal(reply.Bytes, large) {
		t.Errorf("%d bytes came back as %d others, with the failure %v", len(large), len(reply.Bytes), reply.Failure)
	}

	_ = head.places[0].link.conn.Send(large) // The node may close first.
	wantError(t, await(t, node.ended), "is over the limit")
}
