// Package childpolicy runs an eviction policy as a child process, which may be written in any language.
// The two exchange lines of JSON, as docs/policy-protocol.md describes.
//
// Events are buffered and need no answer, so only a question costs a round trip. The tree cannot act on an
// error, so the first failure ends the process and is kept: the policy then names no victim, and the
// replay, which checks Err between requests, stops.
package childpolicy

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

const (
	// maxAnswerBytes bounds a line from the process.
	maxAnswerBytes = 64 << 10
	// exitGrace is how long a process that has closed a pipe gets to exit, so that its status can be reported.
	exitGrace = 2 * time.Second
)

// errInterrupted says that the user has stopped the replay.
var errInterrupted = errors.New("was stopped, since radish was interrupted")

// Command says how to run a policy.
type Command struct {
	// Line is a command line for sh.
	Line string
	// Timeout bounds each wait for the process: to take its input, to answer, and to exit.
	Timeout time.Duration
	// Stderr receives the process's standard error.
	Stderr io.Writer
}

// Process is a running policy, for one replay. Err and Close accept nil.
type Process struct {
	name    string
	timeout time.Duration
	command *exec.Cmd
	// running ends at an interrupt or a call of kill, and takes the process with it.
	running context.Context
	kill    func()
	exited  chan struct{}
	stderr  lastLine

	input, output *os.File
	events        *bufio.Writer
	encoder       *json.Encoder
	answers       *bufio.Reader

	wants       greeting
	blockTokens int
	// numbering is nil until the first policy is made.
	numbering *numbering
	err       error
}

// Start runs the command and agrees on the protocol with it. The caller must Close the process.
func (c *Command) Start(name string, settings Settings) (*Process, error) {
	p := &Process{name: name, timeout: c.Timeout, blockTokens: settings.BlockTokens, exited: make(chan struct{})}
	if err := p.launch(c); err != nil {
		return nil, fmt.Errorf("the policy %s could not be started: %w", name, err)
	}
	p.ask(start{Event: "start", Version: version, Settings: settings}, &p.wants, `{"version": 1}`)
	if p.wants.Version != version {
		p.fail(fmt.Errorf("answered start with version %d of the protocol, and this radish speaks only version %d", p.wants.Version, version))
	}
	if p.err != nil {
		return nil, p.Close()
	}
	return p, nil
}

func (p *Process) launch(c *Command) error {
	stdin, input, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdin.Close()
	output, stdout, err := os.Pipe()
	if err != nil {
		input.Close()
		return err
	}
	defer stdout.Close()
	p.input, p.output = input, output

	// A group of its own lets one signal end whatever the shell has started. The terminal's interrupt does not reach it there.
	// Listening for a signal that is ignored, as under nohup, would bring it back.
	signals := append(slices.DeleteFunc([]os.Signal{syscall.SIGINT, syscall.SIGHUP}, signal.Ignored), syscall.SIGTERM)
	p.running, p.kill = signal.NotifyContext(context.Background(), signals...)
	p.command = exec.CommandContext(p.running, "/bin/sh", "-c", c.Line)
	p.command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.command.Cancel = func() error { return syscall.Kill(-p.command.Process.Pid, syscall.SIGKILL) }
	p.command.WaitDelay = exitGrace / 2
	p.command.Stdin = stdin
	p.command.Stdout = stdout
	p.command.Stderr = io.MultiWriter(&p.stderr, c.Stderr)
	if err := p.command.Start(); err != nil {
		p.release()
		return err
	}
	go func() {
		_ = p.command.Wait() // ProcessState has the outcome.
		// What it started may outlive it, and would keep the pipes open. The group is usually gone already.
		_ = p.command.Cancel()
		close(p.exited)
	}()
	p.events = bufio.NewWriterSize(timedWriter{input, c.Timeout}, 32<<10)
	p.encoder = json.NewEncoder(p.events)
	p.answers = bufio.NewReaderSize(output, maxAnswerBytes)
	return nil
}

func (p *Process) release() {
	p.kill()
	p.input.Close()
	p.output.Close()
}

// Err returns why the process has failed, with its name, or nil.
func (p *Process) Err() error {
	if p == nil {
		return nil
	}
	if p.running.Err() != nil {
		p.fail(errInterrupted)
	}
	return p.err
}

// Close ends the process's input, waits for it to exit, and returns its failure if it had one.
func (p *Process) Close() error {
	if p == nil {
		return nil
	}
	defer p.release()
	p.flush()
	if p.err != nil {
		return p.err
	}
	p.input.Close()
	switch line, err := p.readLine(); {
	case len(line) > 0:
		p.fail(fmt.Errorf("wrote %.80q when nothing was asked; %s", line, debugAdvice))
	case !errors.Is(err, io.EOF) || !p.exitsWithin(p.timeout):
		p.fail(fmt.Errorf("did not exit within %v of the end of its input; %s", p.timeout, timeoutAdvice))
	case !p.command.ProcessState.Success():
		p.fail(p.death())
	}
	return p.err
}

const (
	debugAdvice   = "standard output is for answers only, so print anything else to standard error"
	timeoutAdvice = "--policy-timeout allows more"
)

// fail keeps the first failure, and ends the process.
func (p *Process) fail(cause error) {
	if p.err != nil {
		return
	}
	if p.running.Err() != nil {
		cause = errInterrupted
	}
	p.err = fmt.Errorf("the policy %s %w", p.name, cause)
	p.kill()
	<-p.exited
}

// failOnPipe explains a failed read or write. stalled says what the process did not do, if it is only slow.
func (p *Process) failOnPipe(err error, stalled string) {
	grace := exitGrace
	if errors.Is(err, os.ErrDeadlineExceeded) {
		grace = time.Millisecond
	}
	switch {
	case p.exitsWithin(grace):
		p.fail(p.death())
	case errors.Is(err, os.ErrDeadlineExceeded):
		p.fail(fmt.Errorf("hangs: for %v it has not %s; %s", p.timeout, stalled, timeoutAdvice))
	default:
		p.fail(errors.New("closed its standard input or output before the replay's end"))
	}
}

func (p *Process) exitsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// death describes a process that has exited.
func (p *Process) death() error {
	if line := p.stderr.String(); line != "" {
		return fmt.Errorf("died (%v) after it wrote %.200q", p.command.ProcessState, line)
	}
	return fmt.Errorf("died (%v)", p.command.ProcessState)
}

const notReading = "read its input"

func (p *Process) send(message any) {
	if p.err != nil {
		return
	}
	if err := p.encoder.Encode(message); err != nil {
		p.failOnPipe(err, notReading)
	}
}

func (p *Process) flush() {
	if p.err != nil {
		return
	}
	if err := p.events.Flush(); err != nil {
		p.failOnPipe(err, notReading)
	}
}

// ask sends a question and decodes the answer, which should look like the example. Failures are left in p.err.
func (p *Process) ask(question interface{ kind() string }, answer interface{ isComplete() bool }, example string) {
	p.send(question)
	p.flush()
	if p.err != nil {
		return
	}
	switch line, err := p.readLine(); {
	case errors.Is(err, bufio.ErrBufferFull):
		p.fail(fmt.Errorf("answered %s with a line of over %d bytes", question.kind(), maxAnswerBytes))
	case err != nil:
		p.failOnPipe(err, "answered "+question.kind()+" with a whole line, or has not flushed its output")
	case json.Unmarshal(line, answer) != nil || !answer.isComplete():
		p.fail(fmt.Errorf("answered %s with %.80q, not with JSON such as %s; %s", question.kind(), line, example, debugAdvice))
	}
}

// readLine returns the next line that is not blank. It is valid until the next call.
func (p *Process) readLine() (line []byte, err error) {
	err = p.output.SetReadDeadline(time.Now().Add(p.timeout))
	for err == nil && len(line) == 0 {
		line, err = p.answers.ReadSlice('\n')
		line = bytes.TrimSpace(line)
	}
	return line, err
}

// timedWriter gives each write to a pipe a deadline.
type timedWriter struct {
	pipe    *os.File
	timeout time.Duration
}

func (w timedWriter) Write(data []byte) (int, error) {
	if err := w.pipe.SetWriteDeadline(time.Now().Add(w.timeout)); err != nil {
		return 0, err
	}
	return w.pipe.Write(data)
}

// lastLine keeps the end of what is written to it, where a dying program says why.
type lastLine struct{ tail []byte }

func (l *lastLine) Write(data []byte) (int, error) {
	const keepBytes = 4096
	l.tail = append(l.tail, data...)
	l.tail = l.tail[max(len(l.tail)-keepBytes, 0):]
	return len(data), nil
}

func (l *lastLine) String() string {
	text := bytes.TrimSpace(l.tail)
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}
