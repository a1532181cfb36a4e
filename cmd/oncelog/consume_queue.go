package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/backend/worker"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/model/record"
)

const (
	// The shell's statuses for a command that it cannot run or find, and what it adds to a signal's number.
	shellCannotRun, shellNotFound, shellSignalled = 126, 127, 128
	// signalLag is how much later this process may get a signal that was sent to its commands too.
	signalLag = 250 * time.Millisecond
)

// queueConsumer is consume under --queue.
type queueConsumer struct {
	*consumeOptions
	app      *app
	out      *recordWriter
	stopping context.Context // ends with a signal
	commands *supervisor
}

func (o *consumeOptions) checkQueue() error {
	switch {
	case o.cursor != "":
		return usagef("give --cursor or --queue, not both")
	case o.from.Kind != record.PositionUnset || o.to.Kind != record.PositionUnset || o.last != 0:
		return usagef("--queue starts where the queue is, so it takes no --from, --to or --last; move it with 'oncelog queue seek'")
	case o.key != nil || o.partition != nil:
		return usagef("--queue shares all of a topic's records among its workers, so it takes neither --key nor --partition")
	case o.uncommitted:
		return usagef("--queue does not take --uncommitted: the queue's share.isolation.level decides that for all its workers")
	case o.workers < 1 || o.workers > worker.WorkersMax:
		return usagef("--workers must be from 1 to %d", worker.WorkersMax)
	case o.workers > 1 && o.exec == "":
		return usagef("--workers needs --exec")
	}
	return nil
}

func consumeQueue(ctx context.Context, a *app, o *consumeOptions, out *recordWriter) error {
	c := &queueConsumer{consumeOptions: o, app: a, out: out, stopping: ctx}
	handle := c.execute
	if o.exec == "" {
		// Without this, a reader that has gone would kill the process, and what it holds would lose an attempt.
		broken := make(chan os.Signal, 1)
		signal.Notify(broken, syscall.SIGPIPE)
		defer signal.Stop(broken)
		handle = c.print
	} else if err := checkSyntax(ctx, o.exec); err != nil {
		return err
	}
	conn, err := a.connect()
	if err != nil {
		return err
	}
	q, err := conn.OpenQueue(ctx, &oncelogv1.OpenQueueRequest{Name: o.queue, Topic: o.topic}, 0)
	if err != nil {
		return err
	}
	if o.exec != "" {
		if c.commands, err = supervise(o.workers); err != nil {
			return err
		}
		defer c.commands.close()
	}
	report := func(err error) { a.notef("warning: %s: %v", o.topic, err) }
	err = worker.Work(ctx, q, worker.Options{Workers: o.workers, UntilIdle: !o.follow, Report: report}, handle)
	if err != nil || o.follow {
		return err
	}
	c.noteLeftovers(ctx, apiclient.Stub(conn, oncelogv1connect.NewQueueServiceClient))
	return ctx.Err() // A signal is how following ends, but otherwise it leaves the work undone.
}

// noteLeftovers says which failed jobs remain, since a run that ends well could pass for one that did them all.
func (c *queueConsumer) noteLeftovers(ctx context.Context, queues queueService) {
	res, _ := queues.DescribeQueue(ctx, &oncelogv1.DescribeQueueRequest{Name: c.queue}) // The work is done either way.
	for _, t := range res.GetQueue().GetTopics() {
		if t.Topic != c.topic {
			continue
		}
		if n := t.Counts.GetRetrying(); n > 0 {
			c.app.notef("%s left to retry: run this again later, or with --follow", plural(n, "job"))
		}
		if n := t.Counts.GetDead(); n > 0 {
			c.app.notef("%s in the queue: see 'oncelog queue dead'", plural(n, "dead record"))
		}
	}
}

// checkSyntax refuses a command that the shell cannot read, which would fail every job.
func checkSyntax(ctx context.Context, command string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	said, err := exec.CommandContext(ctx, "/bin/sh", "-n", "-c", command).CombinedOutput() //nolint:gosec // The user's own command.
	if _, ran := errors.AsType[*exec.ExitError](err); ran && ctx.Err() == nil {
		return usagef("--exec: %s", strings.TrimSpace(string(said)))
	}
	return nil
}

// shellWord matches a word of a command that runs nothing when it is expanded.
const shellWord = `(?:[^\s;&|<>()\x60'"\\]|\\.|'[^']*'|"[^"\x60(\\]*")+`

// firstProgram finds the word that names the program with which a command begins.
var firstProgram = regexp.MustCompile(`^\s*((?:\w+=(?:` + shellWord + `)?\s+)*)(?:exec\s+)?(` + shellWord + `)(?:$|[\s;&|])`)

// lacksProgram reports whether the shell cannot run the program with which a command begins. A status alone does not
// tell: a script passes on that of a tool which one record needs, and that record would then stop every worker.
func lacksProgram(ctx context.Context, command string) bool {
	words := firstProgram.FindStringSubmatch(command)
	if words == nil || strings.ContainsAny(words[2], "=#") || runtime.GOOS == "windows" {
		return false
	}
	script := words[1] + "\nset -- " + words[2] + `; case $1 in */*) test -f "$1" && test -x "$1";; *) command -v "$1";; esac`
	return exec.CommandContext(ctx, "/bin/sh", "-c", script).Run() != nil //nolint:gosec // Words of the user's own command.
}

// giveUp releases a job whose failure is not its own, and stops before others fail likewise.
func giveUp(format string, args ...any) error {
	return &worker.Outcome{Err: fmt.Errorf(format, args...), Action: broker.GiveBack, Stop: true}
}

// appendJob appends a job's record as JSON, with its attempt and a line ending.
func appendJob(dst []byte, j *worker.Job) []byte {
	dst = recordjson.Append(dst, &j.Record)
	return fmt.Appendf(dst[:len(dst)-1], `,"attempt":%d}`+"\n", j.Attempt)
}

// print returns nil, which accepts a job, only once the operating system has its record.
func (c *queueConsumer) print(_ context.Context, j *worker.Job) error {
	if c.out.json {
		c.out.buffer = appendJob(c.out.buffer, j)
	} else {
		c.out.add(&j.Record)
	}
	if err := c.out.flush(); err != nil {
		return giveUp("%w", err)
	}
	return nil
}

// execute runs --exec on a job. ctx ends only if the lease is lost.
func (c *queueConsumer) execute(ctx context.Context, j *worker.Job) error {
	input := j.Record.Value
	if c.out.json {
		input = appendJob(nil, j)
	}
	cmd := c.app.recordCommand(ctx, c.consumeOptions, &j.Record, input)
	cmd.Env = append(cmd.Env, recordVariable+"ATTEMPT="+strconv.Itoa(j.Attempt))
	err := c.commands.run(cmd)
	switch state := cmd.ProcessState; {
	case state != nil && state.Success():
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case state == nil || (state.ExitCode() == shellCannotRun || state.ExitCode() == shellNotFound) && lacksProgram(ctx, c.exec):
		return giveUp("--exec could not be started (%w); the job at %s-%d, offset %d, was released with its attempts", err, c.topic, j.Record.Partition, j.Record.Offset)
	case interrupted(state) && retry.Sleep(c.stopping, signalLag) != nil:
		return &worker.Outcome{Action: broker.GiveBack} // A service manager signals every process.
	}
	return fmt.Errorf("--exec: %w", err)
}

// interrupted reports whether a command was ended by a signal.
func interrupted(state *os.ProcessState) bool {
	code := state.ExitCode()
	return code < 0 || code == shellSignalled+int(syscall.SIGTERM) || code == shellSignalled+int(syscall.SIGINT)
}
