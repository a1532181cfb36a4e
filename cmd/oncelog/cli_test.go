package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

// cli runs command lines in this process, against a server of its own.
type cli struct {
	t   *testing.T
	srv *server.Server
	env map[string]string
	// stdin is the standard input of the next command, and stderr what the last one wrote there.
	stdin, stderr string
}

func newCLI(t *testing.T, opts ...oncelogtest.Option) *cli {
	srv := oncelogtest.Start(t, opts...)
	return &cli{t: t, srv: srv, env: map[string]string{"ONCELOG_SERVER": srv.URL()}}
}

func (c *cli) app(stdin io.Reader, stdout, stderr io.Writer) *app {
	return &app{stdin: stdin, stdout: stdout, stderr: stderr, getenv: func(name string) string { return c.env[name] }}
}

func (c *cli) run(args ...string) (status int, stdout string) {
	var out, errs output
	status = run(c.t.Context(), c.app(strings.NewReader(c.stdin), &out, &errs), args)
	c.stdin, c.stderr = "", errs.String()
	return status, out.String()
}

// ok runs a command that must succeed, and returns its standard output.
func (c *cli) ok(args ...string) string {
	c.t.Helper()
	status, stdout := c.run(args...)
	if status != 0 {
		c.t.Fatalf("oncelog %q exited %d: %s", args, status, c.stderr)
	}
	return stdout
}

// prints runs a command that must succeed with exactly this standard output.
func (c *cli) prints(want string, args ...string) {
	c.t.Helper()
	if got := c.ok(args...); got != want {
		c.t.Fatalf("oncelog %q printed\n%.2000s\nwant\n%.2000s", args, got, want)
	}
}

// fails runs a command that must exit with a status, and have want in its standard error.
func (c *cli) fails(status int, want string, args ...string) {
	c.t.Helper()
	if got, _ := c.run(args...); got != status || !strings.Contains(c.stderr, want) {
		c.t.Fatalf("oncelog %q exited %d, want %d and %q in: %s", args, got, status, want, c.stderr)
	}
}

// said checks the standard error of the last command.
func (c *cli) said(want string) {
	c.t.Helper()
	mentions(c.t, c.stderr, want)
}

// mentions checks that text has each of parts, taking any run of white space for one space.
func mentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Fatalf("want %q in:\n%s", part, text)
		}
	}
}

// file writes a file in a new directory, and returns its path.
func (c *cli) file(name, content string) string {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		c.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		c.t.Fatal(err)
	}
	return path
}

// running is a command that goes on until it is stopped.
type running struct {
	stdout, stderr output
	// stop does what SIGTERM does, and returns the exit status.
	stop func() int
}

func (c *cli) start(stdin io.Reader, args ...string) *running {
	ctx, cancel := context.WithCancel(context.Background())
	r, status := new(running), make(chan int)
	go func() { status <- run(ctx, c.app(stdin, &r.stdout, &r.stderr), args) }()
	r.stop = sync.OnceValue(func() int { cancel(); return <-status })
	c.t.Cleanup(func() { r.stop() })
	return r
}

// output is a buffer that a command can write while a test reads it.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// await returns the output once it has want in it.
func (o *output) await(t *testing.T, want string) string {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(o.String(), want); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited for %q in:\n%s", want, o)
		}
	}
	return o.String()
}
