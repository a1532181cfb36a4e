package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/model/record"
)

const (
	recordVariable   = "ONCELOG_RECORD_"
	variableBytesMax = 32 << 10
	// execGrace is how long a command has to finish after a signal, before it is killed.
	execGrace = 5 * time.Second
)

// recordCommand returns --exec for a record. The record reaches it as input and variables, never as shell text.
func (a *app) recordCommand(ctx context.Context, o *consumeOptions, r *record.Record, input []byte) *exec.Cmd {
	shell, flag := "/bin/sh", "-c"
	if runtime.GOOS == "windows" {
		shell, flag = "cmd", "/C"
	}
	cmd := exec.CommandContext(ctx, shell, flag, o.exec) //nolint:gosec // The user's own command.
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), unguarded(a.stdout), unguarded(a.stderr)
	cmd.Env = recordEnvironment(o.topic, r)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, execGrace
	return cmd
}

// execute runs --exec on a record.
func (c *cursorConsumer) execute(ctx context.Context, r *record.Record) error {
	input := r.Value
	if c.out.json {
		input = append(recordjson.Append(nil, r), '\n')
	}
	cmd := c.app.recordCommand(ctx, c.consumeOptions, r, input)
	err := cmd.Run()
	if cmd.ProcessState != nil && cmd.ProcessState.Success() {
		return nil
	}
	return fmt.Errorf("--exec failed on %s-%d at offset %d: %w; the cursor stays at that record, and "+
		"'oncelog cursor skip NAME --topic %[1]s --partition %[2]d' passes it", c.topic, r.Partition, r.Offset, err)
}

func recordEnvironment(topic string, r *record.Record) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, recordVariable) })
	set := func(name, value string) {
		if len(value) <= variableBytesMax && !strings.Contains(value, "\x00") {
			env = append(env, recordVariable+name+"="+value)
		}
	}
	set("TOPIC", topic)
	set("PARTITION", strconv.Itoa(int(r.Partition)))
	set("OFFSET", strconv.FormatInt(r.Offset, 10))
	set("TIME", r.Time.UTC().Format(time.RFC3339Nano))
	if r.Key != nil {
		set("KEY", string(r.Key))
	}
	if r.ID != "" {
		set("ID", r.ID)
	}
	return env
}
