package nodes

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestANodeThatDoesNotBelongIsRefusedOnBothSides(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*Config)
		number int
		want   string
	}{
		"secret": {func(c *Config) { c.Secret = []byte(testSecret + "!") }, 1, "has another secret"},
		"release and flag": {func(c *Config) { c.Terms = map[string]string{"the release": "v2", "--dtype": "float16"} }, 1,
			`node 1 (127.0.0.1) disagrees with the head: --dtype is "float16" there and "auto" on the head, the release is "v2" there and "v1" on the head`},
		"missing term": {func(c *Config) { c.Terms = nil }, 1, `--dtype is "" there`},
		"extra term":   {func(c *Config) { c.Terms = map[string]string{"the release": "v1", "--dtype": "auto", "x": "y"} }, 1, `x is "y" there and "" on the head`},
		"high rank":    {func(*Config) {}, 2, "needs a --node-rank from 1 to 1"},
		"head's rank":  {func(*Config) {}, 0, "needs a --node-rank from 1 to 1"},
	} {
		t.Run(name, func(t *testing.T) {
			head := listen(t, 2, 1, patience)
			config := head.nodeConfig
			test.change(&config)
			_, err := Join(t.Context(), config, test.number)
			wantError(t, err, test.want)
			head.awaitLog(t, test.want)
			wantError(t, head.timeOut(), "node 1 did not join", "--dist-timeout (1m0s)", test.want)

			node := join(t, head.nodeConfig, 1)
			wantWorking(t, head.gather(t)[0], node.ranks[0])
		})
	}
}

func TestARepeatedRankIsRefusedUntilItsPlaceIsFree(t *testing.T) {
	const repeats = "node 1 (127.0.0.1) repeats the --node-rank of node 1 (127.0.0.1)"
	head := listen(t, 3, 1, patience)
	first := join(t, head.nodeConfig, 1)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := Join(ctx, head.nodeConfig, 1)
	wantError(t, err, "within --dist-timeout", repeats)
	if count := head.logs.FilterMessageSnippet(repeats).Len(); count != 1 {
		t.Errorf("the head logged the repeat %d times", count)
	}
	wantError(t, head.timeOut(), "node 2 did not join", repeats)

	first.Leave(errors.New("it has too few cards"))
	successor := join(t, head.nodeConfig, 1)
	head.awaitLog(t, "node 1 (127.0.0.1) has left: it has too few cards")
	join(t, head.nodeConfig, 2)
	wantWorking(t, head.gather(t)[0], successor.ranks[0])
	check(t, head.Loss())
}

func TestNobodyAtTheOtherEnd(t *testing.T) {
	head := listen(t, 3, 1, 50*time.Millisecond)
	_, err := head.Gather()
	wantError(t, err, "node 1 and node 2 did not join at "+head.Address(), "--dist-timeout (50ms)")

	_, err = Listen(head.nodeConfig, "")
	wantError(t, err, "address already in use", "--node-rank 0")

	head.Close(io.EOF)
	config := head.nodeConfig
	for address, want := range map[string]string{
		head.Address(): "connection refused",
		listenOnce(t, func(socket net.Conn) { _, _ = io.Copy(io.Discard, socket) }): "did not answer",
	} {
		config.Address = address
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		_, err = Join(ctx, config, 1)
		cancel()
		wantError(t, err, "cannot join the head at "+address, "--dist-timeout", want)
	}
}

func dial(t *testing.T, address string) net.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket
}

func TestStrangersDoNotDisturbAGroup(t *testing.T) {
	head := listen(t, 2, 1, patience)
	dial(t, head.Address()) // It stays silent, and holds nobody up.
	node := join(t, head.nodeConfig, 1)
	remote := head.gather(t)[0]

	_, _ = dial(t, head.Address()).Write([]byte("GET /health HTTP/1.1\r\n\r\n"))
	head.awaitLog(t, "does not look like a TLS handshake")

	// A ClientHello that claims 60,000 bytes, in records of 1 KiB.
	record := append([]byte{22, 3, 1, 4, 0, 1, 0, 0xea, 0x60}, make([]byte, 1020)...)
	_, _ = dial(t, head.Address()).Write(bytes.Repeat(record, 40))
	head.awaitLog(t, errTooMuchSent.Error())

	other := head.nodeConfig
	other.Secret = []byte("another group's secret")
	_, err := Join(t.Context(), other, 1)
	wantError(t, err, "another secret")

	wantWorking(t, remote, node.ranks[0])
	check(t, head.Loss())
}

func TestAProofIsOfNoUseOnAnotherConnection(t *testing.T) {
	head := listen(t, 2, 1, patience)
	first, second := tls.Client(dial(t, head.Address()), nodeTLS), tls.Client(dial(t, head.Address()), nodeTLS)
	_, proof, err := deriveProofs(first, []byte(testSecret))
	check(t, err)
	_, err = second.Write(proof)
	check(t, err)
	if got, _ := io.ReadAll(second); !bytes.Equal(got, make([]byte, len(proof))) {
		t.Errorf("the head answered %x", got)
	}
	head.awaitLog(t, "another secret")
}

func TestAHeadThatReturnsTheNodesOwnProofIsRefused(t *testing.T) {
	keys, err := newHeadTLS()
	check(t, err)
	config := Config{Secret: []byte(testSecret), Timeout: patience}
	config.Address = listenOnce(t, func(socket net.Conn) {
		echo := tls.Server(socket, keys)
		_, _ = io.Copy(echo, echo)
	})
	_, err = Join(t.Context(), config, 1)
	wantError(t, err, "has another secret")
}

func TestReadSecret(t *testing.T) {
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "secret")
		check(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	for _, test := range []struct{ variable, path, want, wantErr string }{
		{variable: testSecret, want: testSecret},
		{variable: "the file takes precedence", path: file(" " + testSecret + "\r\n"), want: testSecret},
		{wantErr: "needs a secret, in RADISH_DIST_SECRET or --dist-secret-file"},
		{variable: "hunter2", wantErr: "RADISH_DIST_SECRET must have 16 to 4096 bytes"},
		{variable: testSecret, path: file(strings.Repeat("\n", 20)), wantErr: "--dist-secret-file must have 16"},
		{path: file(strings.Repeat("hunter2", 1000)), wantErr: "to 4096 bytes"},
		{path: "hunter2", wantErr: "cannot be read: no such file"},
		{path: t.TempDir(), wantErr: "cannot be read: is a directory"},
	} {
		t.Setenv(SecretVariable, test.variable)
		secret, err := ReadSecret(test.path)
		if string(secret) != test.want {
			t.Errorf("%+v gives %q, %v", test, secret, err)
		}
		if test.wantErr == "" {
			continue
		}
		wantError(t, err, test.wantErr)
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error shows the secret: %v", err)
		}
	}
}

func TestCheckAddress(t *testing.T) {
	for _, address := range []string{"192.168.100.10:25000", "radish-0.radish.default:25000", "[fd00::1]:25000"} {
		check(t, CheckAddress(address))
	}
	for _, address := range []string{"", "head", ":25000", "head:0", "head:65536", "fd00::1:25000", "tcp://head:25000", "a/b:1"} {
		wantError(t, CheckAddress(address), "--dist-init-addr")
	}
}
