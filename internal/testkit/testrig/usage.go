//go:build linux

package testrig

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Usage is what processes have consumed.
type Usage struct {
	CPU       time.Duration // User and system time, since the process started.
	AnonBytes int64         // Resident anonymous memory: all but the page cache.
}

// Usage returns the usage of the node's process, or zero while there is none.
func (n *Node) Usage() Usage {
	if !n.Running() {
		return Usage{}
	}
	return UsageOf(n.run.Load().Process.Pid)
}

// BytesWritten returns how much the node's process has sent to the disk, or left in the page cache for it.
func (n *Node) BytesWritten() (bytes int64, err error) {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", n.run.Load().Process.Pid))
	if err == nil {
		_, rest, _ := strings.Cut(string(counts), "\nwrite_bytes:")
		_, err = fmt.Sscan(rest, &bytes)
	}
	return bytes, err
}

// OpenFiles returns what each descriptor of the node's process refers to, such as
// a path or "socket:[INODE]".
func (n *Node) OpenFiles() (targets []string) {
	if !n.Running() {
		return nil
	}
	dir := fmt.Sprintf("/proc/%d/fd/", n.run.Load().Process.Pid)
	entries, _ := os.ReadDir(dir) // The process may end, and a descriptor close, meanwhile.
	for _, e := range entries {
		if target, err := os.Readlink(dir + e.Name()); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// UsageOf returns the usage of a process, or zero if it has ended.
func UsageOf(pid int) Usage {
	// The process's CPU clock counts nanoseconds; /proc/PID/stat only ticks.
	const schedulerClock = 2
	var cpu unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|schedulerClock), &cpu) != nil {
		return Usage{}
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return Usage{}
	}
	var kib int64
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return Usage{}
	}
	return Usage{CPU: time.Duration(cpu.Nano()), AnonBytes: kib << 10}
}
