package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"radish/internal/logging"
	"radish/internal/transport"
	"radish/internal/wire"
)

// process is a running scheduler process. It is a transport.Peer.
type process struct {
	front    *transport.Front
	command  *exec.Cmd
	lifeline io.Closer
	// exited is closed once the child has been reaped.
	exited chan struct{}
	stop   sync.Once
	ready  bool

	startup *startup
}

// startProcess starts a scheduler process, which is stopped if, while it starts, its device shows no
// progress for hangLimit.
func startProcess(options Options, hangLimit time.Duration) (*process, error) {
	return spawn(options, func(p *process, status *os.File) { p.startup = watchStartup(status, hangLimit, p.Stop) })
}

// spawn runs this binary again, and gives its status pipe to follow. The child's standard error goes on to
// logging.Stderr. So nothing that the child prints there can block it, not even the stacks of a crash.
func spawn(options Options, follow func(p *process, status *os.File)) (*process, error) {
	path, err := executable()
	if err != nil {
		return nil, fmt.Errorf("cannot find this program, to start the scheduler from it: %w", err)
	}
	statusReader, statusWriter, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("cannot make a pipe for the scheduler process: %w", err)
	}
	defer statusWriter.Close()
	front, err := transport.Listen()
	if err != nil {
		statusReader.Close()
		return nil, err
	}
	command := exec.Command(path, Command)
	command.Args[0] = os.Args[0]
	stderr := &logging.Lines{Out: logging.Stderr}
	command.Stdout = os.Stdout
	command.Stderr = stderr
	command.ExtraFiles = []*os.File{statusWriter}
	command.WaitDelay = exitGrace // A process that the child started may keep that pipe open.
	command.Env = slices.DeleteFunc(os.Environ(), isKey)
	command.SysProcAttr = processAttributes()
	lifeline, err := command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		statusReader.Close()
		front.Close()
		return nil, fmt.Errorf("cannot start the scheduler process: %w", err)
	}
	p := &process{front: front, command: command, lifeline: lifeline, exited: make(chan struct{})}
	follow(p, statusReader)
	go func() {
		_ = command.Wait() // Receive reports the exit status.
		stderr.Flush()
		front.Close()
		close(p.exited)
	}()
	if err := json.NewEncoder(lifeline).Encode(orders{Options: options, Sockets: front.Dir()}); err != nil {
		p.Stop()
		return nil, fmt.Errorf("cannot give the scheduler process its options: %w", err)
	}
	return p, nil
}

// executable returns a path to the very binary that is running. An upgrade may have replaced the
// file, and the two processes must not differ.
func executable() (string, error) {
	const running = "/proc/self/exe"
	path, err := os.Executable()
	want, statErr := os.Stat(running)
	if statErr != nil {
		return path, err
	}
	if got, err := os.Stat(path); err == nil && os.SameFile(got, want) {
		return path, nil // Preferred because it gives the child a name in ps.
	}
	return running, nil
}

func isKey(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return strings.HasSuffix(name, "API_KEY")
}

// pid returns the child's process id.
func (p *process) pid() int { return p.command.Process.Pid }

// Send implements transport.Peer.
func (p *process) Send(command *wire.Command) { p.front.Send(command) }

// Receive implements transport.Peer. A failure to start is reported in the child's own words, and is a
// *deviceFault if the device may be its cause.
func (p *process) Receive() (*wire.Update, error) {
	update, err := p.front.Receive()
	if err == nil && update.Fatal == "" {
		p.ready = true
		return update, nil
	}
	p.Stop()
	switch {
	case err == nil && p.ready:
		return nil, p.crashError(1, update.Fatal)
	case err == nil:
		return nil, p.startup.blameFailure(errors.New(update.Fatal))
	}
	code, err := p.exitError()
	if p.ready {
		return nil, err
	}
	return nil, p.startup.blameExit(code, err)
}

// exitError describes the end of a child that is gone, and that gave no cause itself.
func (p *process) exitError() (code int, err error) {
	status, _ := p.command.ProcessState.Sys().(syscall.WaitStatus)
	code = status.ExitStatus()
	if status.Signaled() {
		code = -int(status.Signal())
	}
	cause := "Its own output, above, may say why."
	if code == killed {
		cause = "It was killed; if by the kernel, for lack of memory, lower --mem-fraction-static or --max-total-tokens."
	}
	return code, p.crashError(code, cause)
}

// killed is the exit code of a process that got SIGKILL.
const killed = -int(syscall.SIGKILL)

func (p *process) crashError(code int, cause string) error {
	return fmt.Errorf("Subprocess scheduler (pid=%d) crashed with exit code %d. %s", p.pid(), code, cause) //nolint:staticcheck // Alerts match this log line.
}

// Stop implements transport.Peer. It returns when the child is gone.
func (p *process) Stop() {
	p.stop.Do(func() {
		p.lifeline.Close()
		select {
		case <-p.exited:
		case <-time.After(2 * exitGrace):
			_ = p.command.Process.Kill() // It fails only if the child has just exited.
			<-p.exited
		}
	})
}
