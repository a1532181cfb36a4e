package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// typing runs a command line on a terminal where answer is typed, and returns what it showed.
func (c *cli) typing(answer, line string) (status int, shown string) {
	c.t.Helper()
	fatal := func(err error) {
		if err != nil {
			c.t.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	fatal(err)
	defer keyboard.Close()
	fatal(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	fatal(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	fatal(err)
	_, err = keyboard.WriteString(answer + "\n")
	fatal(err)
	status = run(c.t.Context(), c.app(terminal, terminal, terminal), strings.Fields(line))
	fatal(terminal.Close())
	screen, _ := io.ReadAll(keyboard) // A closed terminal ends with an error.
	return status, string(screen)
}

func TestATerminalAsksBeforeASettingDeletes(t *testing.T) {
	c := withOrders(t)
	for _, line := range []string{"topic alter t --set retention.ms=1", "topic defaults --unset dedup.window.ms", "ids alter s --window 1ms"} {
		status, shown := c.typing("", line)
		if mentions(t, shown, " 3", "Go on? [y/N]", "nothing was changed"); status != exitFailure {
			t.Errorf("%s exited %d", line, status)
		}
	}
	mentions(t, c.ok("topic", "describe", "t", "--all"), "retention.ms -1", "dedup.window.ms 604800000")
	mentions(t, c.ok("ids", "list"), "30d")

	for line, answer := range map[string]string{"topic alter t --set retention.ms=7d": "", "ids alter s --window 1ms --yes": "", "topic alter t --set dedup.window.ms=1": "y"} {
		if status, shown := c.typing(answer, line); status != 0 || strings.Contains(shown, "Go on?") != (answer != "") {
			t.Errorf("%s exited %d: %s", line, status, shown)
		}
	}
	mentions(t, c.ok("topic", "describe", "t"), "retention.ms 604800000", "dedup.window.ms 1")
}
