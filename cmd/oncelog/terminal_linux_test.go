package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// shownOnTerminal runs a command with both its outputs on a new terminal, and returns what that received.
func (c *cli) shownOnTerminal(args ...string) string {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		c.t.Skipf("there are no terminals here: %v", err)
	}
	defer screen.Close()
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		c.t.Fatal(err)
	}
	go func() {
		defer tty.Close()
		run(c.t.Context(), c.app(strings.NewReader(""), tty, tty), args)
	}()
	shown, _ := io.ReadAll(screen) // It ends in an error once the other side is closed.
	return string(shown)
}

func TestUsersTextCannotSteerATerminal(t *testing.T) {
	c := newCLI(t)
	const value, escaped = "é\t\x1b]0;title\a\rover\u009b2J", "é\t" + `\x1b]0;title\x07\x0dover\u009b2J`
	c.stdin = value + "\n\x9b\n"
	c.ok("produce", "t")
	c.prints(value+"\n\x9b\n", "consume", "t")
	for _, shown := range []struct {
		want string
		args []string
	}{
		{escaped + "\r\n" + `\x9b`, []string{"consume", "t"}},
		{escaped, []string{"consume", "t", "--cursor", "a\u009b2J"}},
		{`\u009b2J`, []string{"consume", "t", "--json"}},
		{`a\u009b2J`, []string{"cursor", "list", "--json"}},
		{`\x1b[2J`, []string{"produce", "t", "missing\x1b[2J"}},
	} {
		if got := c.shownOnTerminal(shown.args...); !strings.Contains(got, shown.want) || strings.ContainsAny(got, "\a\u009b") {
			t.Errorf("%q shows %q, want %q", shown.args, got, shown.want)
		}
	}
}
