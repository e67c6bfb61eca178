package nodes

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"time"

	"radish/internal/zmtp"
)

// TLS gives a connection its keys, and the secret says who is at its other end. The challenge is a value
// that TLS derives from both ends' random shares. A proof is the HMAC of that and of the prover's role. So
// a proof is of no use on another connection or in the other direction, and whoever sits between two nodes
// has two connections, with different challenges.
//
// The node proves first. A stranger who connects to the head thus gets nothing to test guesses against.

const (
	// A peer has so much time, and may send so many bytes, to prove the secret. An honest one sends about 2 KiB.
	proofTimeout  = 5 * time.Second
	unprovedBytes = 16 << 10

	challengeLabel = "EXPORTER-radish-nodes-1"
	headRole       = "head"
	nodeRole       = "node"
)

var (
	errWrongSecret = errors.New("the secrets differ")
	errTooMuchSent = errors.New("it sent more than a proof of the secret takes")
)

// guardedSocket bounds what is read from a peer: at first in all, and after its proof only the pauses.
// One goroutine at a time reads.
type guardedSocket struct {
	net.Conn
	bytesLeft int
	// silenceLimit is zero until the proof.
	silenceLimit time.Duration
}

func (g *guardedSocket) Read(data []byte) (int, error) {
	if g.silenceLimit > 0 {
		if err := g.SetReadDeadline(time.Now().Add(g.silenceLimit)); err != nil {
			return 0, err
		}
		return g.Conn.Read(data)
	}
	if g.bytesLeft == 0 {
		return 0, errTooMuchSent
	}
	read, err := g.Conn.Read(data[:min(len(data), g.bytesLeft)])
	g.bytesLeft -= read
	return read, err
}

// newHeadTLS makes a key and a certificate that live as long as the process. They identify nobody.
func newHeadTLS() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	blank := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		SessionTicketsDisabled: true,
	}, nil
}

// nodeTLS checks no certificate, since the head's proof takes its place.
var nodeTLS = &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}

// proveAsHead returns the connection to a node that has the secret. The caller closes the socket.
func proveAsHead(socket net.Conn, keys *tls.Config, config Config) (*zmtp.Conn, error) {
	guarded := &guardedSocket{Conn: socket, bytesLeft: unprovedBytes}
	secure := tls.Server(guarded, keys)
	headProof, nodeProof, err := deriveProofs(secure, config.Secret)
	if err != nil {
		return nil, err
	}
	err = expectProof(secure, nodeProof)
	if errors.Is(err, errWrongSecret) {
		_, _ = secure.Write(make([]byte, len(headProof))) // The node can then tell this from a broken connection.
	}
	if err != nil {
		return nil, err
	}
	if _, err := secure.Write(headProof); err != nil {
		return nil, err
	}
	guarded.silenceLimit = SilenceLimit(config.Timeout)
	return zmtp.Handshake(secure, zmtp.Router, maxFrameBytes)
}

// proveAsNode returns the connection to a head that has the secret. The caller closes the socket.
func proveAsNode(socket net.Conn, config Config) (*zmtp.Conn, error) {
	guarded := &guardedSocket{Conn: socket, bytesLeft: unprovedBytes}
	secure := tls.Client(guarded, nodeTLS)
	headProof, nodeProof, err := deriveProofs(secure, config.Secret)
	if err != nil {
		return nil, err
	}
	if _, err := secure.Write(nodeProof); err != nil {
		return nil, err
	}
	if err := expectProof(secure, headProof); err != nil {
		return nil, err
	}
	guarded.silenceLimit = SilenceLimit(config.Timeout)
	return zmtp.Handshake(secure, zmtp.Dealer, maxFrameBytes)
}

// deriveProofs starts the clock, runs TLS's handshake, and returns what each end must send.
func deriveProofs(secure *tls.Conn, secret []byte) (head, node []byte, err error) {
	if err := secure.SetDeadline(time.Now().Add(proofTimeout)); err != nil {
		return nil, nil, err
	}
	if err := secure.Handshake(); err != nil {
		return nil, nil, err
	}
	state := secure.ConnectionState()
	challenge, err := state.ExportKeyingMaterial(challengeLabel, nil, sha256.Size)
	if err != nil {
		return nil, nil, err
	}
	proofOf := func(role string) []byte {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(role))
		mac.Write(challenge)
		return mac.Sum(nil)
	}
	return proofOf(headRole), proofOf(nodeRole), nil
}

func expectProof(peer io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(peer, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return errWrongSecret
	}
	return nil
}
