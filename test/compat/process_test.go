package compat

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// installed runs install.sh, and returns the directory of each part.
var installed = sync.OnceValues(func() (map[string]string, error) {
	cmd := exec.Command("./install.sh")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("install.sh: %w", err)
	}
	dirs := map[string]string{}
	for line := range strings.Lines(string(out)) {
		part, dir, _ := strings.Cut(strings.TrimSpace(line), "=")
		dirs[part] = dir
	}
	return dirs, nil
})

func installDir(t *testing.T, part string) string {
	t.Helper()
	dirs, err := installed()
	must(t, err)
	return dirs[part]
}

// javaCommand runs a class of the java directory.
func javaCommand(t *testing.T, class string, args ...string) []string {
	classpath, err := os.ReadFile(filepath.Join(installDir(t, "java"), "classpath"))
	must(t, err)
	return javaCommandOn(string(classpath), class, args...)
}

// javaCommandOn runs a class with flags for a quick start.
func javaCommandOn(classpath, class string, args ...string) []string {
	return append([]string{
		"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m",
		"-Dlog4j2.loggerContextFactory=org.apache.logging.log4j.simple.SimpleLoggerContextFactory",
		"-Dlog4j2.simplelogLevel=WARN", "-Dorg.apache.logging.log4j.simplelog.org.apache.kafka.clients.NetworkClient.level=ERROR",
		"-cp", strings.TrimSpace(classpath), class,
	}, args...)
}

// A process is a client program whose output is collected line by line.
type process struct {
	t          *testing.T
	name       string
	cmd        *exec.Cmd
	stdin      io.WriteCloser
	stderrPath string
	done       chan struct{}
	err        error // Valid once done is closed.

	mu    sync.Mutex
	lines []string
}

func startProcess(t *testing.T, name string, argv []string, env ...string) *process {
	t.Helper()
	stderr, err := os.CreateTemp(workDir, "stderr")
	must(t, err)
	defer stderr.Close()
	p := &process{t: t, name: name, cmd: testrig.Command(argv...), stderrPath: stderr.Name(), done: make(chan struct{})}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), env...), stderr
	stdin, stdinErr := p.cmd.StdinPipe()
	stdout, stdoutErr := p.cmd.StdoutPipe()
	must(t, errors.Join(stdinErr, stdoutErr, p.cmd.Start()))
	p.stdin = stdin
	go func() {
		defer close(p.done)
		for in := bufio.NewReader(stdout); ; {
			line, err := in.ReadString('\n')
			if err != nil { // A kill may cut the last line short.
				break
			}
			p.mu.Lock()
			p.lines = append(p.lines, line[:len(line)-1])
			p.mu.Unlock()
		}
		p.err = p.cmd.Wait()
	}()
	t.Cleanup(func() {
		p.kill()
		if text := p.stderr(); t.Failed() && text != "" {
			t.Logf("%s said:\n%s", name, text)
		}
	})
	return p
}

// output returns the lines printed so far.
func (p *process) output() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lines
}

// stderr returns the end of the process's standard error.
func (p *process) stderr() string {
	const bytesMax = 2 << 10
	text, err := os.ReadFile(p.stderrPath)
	must(p.t, err)
	return string(text[max(0, len(text)-bytesMax):])
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// await polls like eventually, but fails at once if the process ends.
func (p *process) await(check func() error) {
	p.t.Helper()
	eventually(p.t, func() error {
		exited := p.exited()
		err := check()
		if err != nil && exited {
			p.t.Fatalf("%s ended (%v): %v", p.name, p.cmd.ProcessState, err)
		}
		return err
	})
}

func (p *process) awaitLines(n int) {
	p.t.Helper()
	p.await(func() error {
		got := len(p.output())
		return need(got >= n, "%s printed %d lines, want %d", p.name, got, n)
	})
}

// finish ends the input and waits. A failure holds what the process said.
func (p *process) finish() error {
	p.stdin.Close()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%s still runs after %v", p.name, patience)
	}
	if p.err != nil {
		return fmt.Errorf("%s: %w\n%s", p.name, p.err, p.stderr())
	}
	return nil
}

// stop sends SIGTERM and expects a clean end.
func (p *process) stop() {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	must(p.t, p.finish())
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It fails only when the process has ended.
	<-p.done
}
