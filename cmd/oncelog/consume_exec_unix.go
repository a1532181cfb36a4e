//go:build unix

package main

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"syscall"
)

// watchScript reads which process group is in each of $1 slots. Its input ends when this process does, however
// that happens, and it then stops the commands that are left: nobody renews their leases, so others will get their jobs.
const watchScript = `trap '' HUP INT TERM
while read -r slot group; do eval "group$slot=$group"; done
slot=0
while [ $slot -lt $1 ]; do
	eval "group=\$group$slot"
	[ -z "$group" ] || kill -s TERM -- "-$group"
	slot=$((slot + 1))
done`

// supervisor runs commands that do not outlive this process.
type supervisor struct {
	watcher *exec.Cmd
	input   io.WriteCloser
	slots   chan int // the free ones
}

// supervise returns a supervisor for so many commands at once.
func supervise(commands int) (s *supervisor, err error) {
	s = &supervisor{slots: make(chan int, commands)}
	for slot := range commands {
		s.slots <- slot
	}
	s.watcher = exec.Command("/bin/sh", "-c", watchScript, "oncelog-watcher", strconv.Itoa(commands)) //nolint:gosec,noctx // It must outlast every context.
	s.watcher.Env, s.watcher.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	if s.input, err = s.watcher.StdinPipe(); err == nil {
		err = s.watcher.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("--exec could not be started: %w", err)
	}
	return s, nil
}

// run runs cmd in a process group of its own. That keeps a terminal's Ctrl-C from it, and makes cancelling it reach all that it has started.
func (s *supervisor) run(cmd *exec.Cmd) error {
	slot := <-s.slots
	defer func() { s.slots <- slot }()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		return err
	}
	// Jobs go on if someone has killed the watcher.
	_, _ = fmt.Fprintln(s.input, slot, cmd.Process.Pid)
	defer func() { _, _ = fmt.Fprintln(s.input, slot) }()
	return cmd.Wait()
}

// close does what the end of this process would.
func (s *supervisor) close() {
	_ = s.input.Close()
	_ = s.watcher.Wait()
}
