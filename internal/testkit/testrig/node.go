//go:build linux

package testrig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	startTimeout = 3 * time.Minute // A JVM on a loaded machine.
	stopTimeout  = time.Minute
	logTailBytes = 3 << 10
)

// A Node is one server process, which may be killed and started again.
type Node struct {
	Dir      string   // Holds the server's data and its log.
	Argv     []string // The command.
	Env      []string // Added to this process's environment.
	Addr     string   // The Kafka listener, or another kind of server's only one.
	HTTPAddr string   // oncelog only.
	PeerAddr string   // Members of an oncelog cluster only.

	// Ready returns nil once the server answers. Nil waits for Addr to accept.
	Ready func() error

	run atomic.Pointer[process]
}

type process struct {
	*exec.Cmd
	done chan struct{}
	err  error // Valid once done is closed.
}

// DataDir is the data directory of an oncelog or Kafka node.
func (n *Node) DataDir() string { return filepath.Join(n.Dir, "data") }

// URL is the base URL of an oncelog node.
func (n *Node) URL() string { return "http://" + n.HTTPAddr }

func (n *Node) logPath() string { return filepath.Join(n.Dir, "server.log") }

// Start launches the server and waits until it answers.
func (n *Node) Start() error {
	if err := n.Launch(); err != nil {
		return err
	}
	return n.WaitReady()
}

// Launch starts the process without waiting for it to answer.
func (n *Node) Launch() error {
	if err := os.MkdirAll(n.Dir, 0o755); err != nil {
		return err
	}
	log, err := os.OpenFile(n.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()

	p := &process{Cmd: Command(n.Argv...), done: make(chan struct{})}
	p.Dir, p.Env, p.Stdout, p.Stderr = n.Dir, append(os.Environ(), n.Env...), log, log
	if err := p.Start(); err != nil {
		return err
	}
	go func() {
		p.err = p.Wait()
		close(p.done)
	}()
	n.run.Store(p)
	return nil
}

// Command is exec.Command for a child that must not outlive this process.
func Command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// WaitReady waits until a launched server answers. It polls often at first, so
// that the wait measures a quick start to within a few percent.
func (n *Node) WaitReady() error {
	p, began := n.run.Load(), time.Now()
	for {
		err := n.probe()
		if err == nil {
			return nil
		}
		waited := time.Since(began)
		if waited > startTimeout {
			return fmt.Errorf("%s does not answer after %v: %w\n%s", n.Argv[0], startTimeout, err, n.LogTail())
		}
		select {
		case <-p.done:
			return fmt.Errorf("%s ended while starting (%v):\n%s", n.Argv[0], p.ProcessState, n.LogTail())
		case <-time.After(min(max(waited/50, 500*time.Microsecond), 100*time.Millisecond)):
		}
	}
}

func (n *Node) probe() error {
	if n.Ready != nil {
		return n.Ready()
	}
	return probeTCP(n.Addr)
}

// Running reports whether the process exists. A paused one does.
func (n *Node) Running() bool {
	p := n.run.Load()
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal sends sig to the process, if there is one.
func (n *Node) Signal(sig syscall.Signal) {
	if p := n.run.Load(); p != nil {
		_ = p.Process.Signal(sig) // It fails only when the process has ended.
	}
}

// Kill sends SIGKILL and waits for the process to end.
func (n *Node) Kill() {
	if p := n.run.Load(); p != nil {
		n.Signal(syscall.SIGKILL)
		<-p.done
	}
}

// Stop sends SIGTERM and returns how the process ended. A JVM's status 143 is a
// clean end.
func (n *Node) Stop() error {
	p := n.run.Load()
	n.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(stopTimeout):
		n.Kill()
		return fmt.Errorf("%s still ran %v after SIGTERM:\n%s", n.Argv[0], stopTimeout, n.LogTail())
	}
	if exit, ok := errors.AsType[*exec.ExitError](p.err); ok && exit.ExitCode() == 128+int(syscall.SIGTERM) {
		return nil
	}
	return p.err
}

// Crash kills the server and starts it again.
func (n *Node) Crash() error {
	n.Kill()
	return n.Start()
}

// LogTail returns the end of what the server has printed, over all its runs.
func (n *Node) LogTail() string {
	log, err := os.ReadFile(n.logPath())
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-logTailBytes):])
}
