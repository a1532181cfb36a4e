//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const showJob = `v=$(cat); echo "$v$ONCELOG_RECORD_ATTEMPT"`

func sortedWords(text string) string {
	return strings.Join(slices.Sorted(slices.Values(strings.Fields(text))), " ")
}

// hasLeft checks the values and attempts of the jobs that q still gives.
func (c *cli) hasLeft(want string) {
	c.t.Helper()
	if got := sortedWords(c.ok("consume", "t", "--queue", "q", "--exec", showJob)); got != want {
		c.t.Fatalf("the queue had %q left, want %q", got, want)
	}
}

func TestExecSettlesByItsStatus(t *testing.T) {
	c := newQueueCLI(t)
	script := showJob + `; case $v$ONCELOG_RECORD_ATTEMPT in b?) exit 3;; d1) kill -KILL $$;; esac`
	if got := sortedWords(c.ok("consume", "t", "--queue", "q", "--workers", "3", "--exec", script)); got != "a1 b1 b2 b3 c1 d1 d2 e1" {
		t.Errorf("ran %s", got)
	}
	c.said("attempt 3 at partition 0, offset 1 failed: --exec: exit status 3")
	c.said("1 dead record in the queue")
	mentions(t, c.ok("queue", "dead", "q"), "t 0 1 3", "exit status 3 - b")
	c.fails(exitUsage, "--offset or --all", "queue", "discard", "q")
	for _, dryRun := range []string{"--dry-run", "--dry-run=false"} {
		c.prints(`{"discarded":1}`+"\n", "queue", "discard", "q", "--all", "--json", dryRun)
	}
	c.prints("", "queue", "dead", "q", "--json")
}

func TestACommandThatCannotStartSpendsNoAttempt(t *testing.T) {
	c := newQueueCLI(t)
	for _, command := range []string{filepath.Join(t.TempDir(), "missing"), c.file("not-executable", "true")} {
		c.fails(exitFailure, "could not be started", "consume", "t", "--queue", "q", "--follow", "--workers", "2", "--exec", command)
	}
	c.fails(exitUsage, "--exec", "consume", "t", "--queue", "q", "--exec", "echo 'open")
	c.hasLeft("a1 b1 c1 d1 e1")
}

func TestARecordThatNeedsAMissingToolStopsNoOther(t *testing.T) {
	c := newQueueCLI(t)
	script := c.file("send", "#!/bin/sh\n"+showJob+"; test $v != a || no-such-converter")
	if err := os.Chmod(script, 0o700); err != nil { //nolint:gosec // It is to be run.
		t.Fatal(err)
	}
	if got := sortedWords(c.ok("consume", "t", "--queue", "q", "--exec", script)); got != "a1 a2 a3 b1 c1 d1 e1" {
		t.Errorf("ran %s", got)
	}
	mentions(t, c.ok("queue", "dead", "q"), "exit status 127 - a")
}

func TestTheFirstProgramOfACommandIsLookedFor(t *testing.T) {
	for command, want := range map[string]bool{
		"./missing": true, "no-such-tool --flag": true, ` A=1 B="x y" exec "$PWD/mis sing"|cat`: true, "/": true, "PATH=/missing cat": true,
		"cat": false, "/bin/sh missing": false, `D=/bin; $D/sh`: false, `A= 'cat' >x`: false, "if true; then missing; fi": false,
		"(missing)": false, "$(echo cat)": false, "A=$(echo a b) cat": false, "{ missing; }": false, "# note\ncat": false, "2>&1 cat": false,
	} {
		if got := lacksProgram(t.Context(), command); got != want {
			t.Errorf("%q lacks its program: %t, want %t", command, got, want)
		}
	}
}

func TestCommandsDoNotOutliveTheirWorker(t *testing.T) {
	s, err := supervise(3)
	if err != nil {
		t.Fatal(err)
	}
	var out output
	ended := make(chan error)
	for _, name := range []string{"a", "b"} {
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", `(trap 'echo $0 stopped; exit' TERM; sleep 0.2; echo $0 started; while :; do sleep 0.05; done); true`, name)
		cmd.Stdout = &out
		go func() { ended <- s.run(cmd) }()
		out.await(t, name+" started")
	}
	s.close()
	out.await(t, "a stopped")
	out.await(t, "b stopped")
	for range 2 {
		if err := <-ended; err == nil {
			t.Error("a command that was stopped reported success")
		}
	}
}

func TestASignalLetsRunningCommandsFinish(t *testing.T) {
	c := newQueueCLI(t)
	gate := filepath.Join(t.TempDir(), "gate")
	// The second job gets the signal too, as from a service manager.
	script := fmt.Sprintf(`%s; until test -e %q; do sleep 0.02; done; test $v = a || kill -TERM $$; echo done`, showJob, gate)
	r := c.start(nil, "consume", "t", "--queue", "q", "--follow", "--workers", "2", "--exec", script)
	r.stdout.await(t, "a1")
	r.stdout.await(t, "b1")
	time.AfterFunc(200*time.Millisecond, func() { _ = os.WriteFile(gate, nil, 0o600) })
	if status := r.stop(); status != 0 || sortedWords(r.stdout.String()) != "a1 b1 done" {
		t.Fatalf("exited %d after %s%s", status, &r.stdout, &r.stderr)
	}
	c.hasLeft("b1 c1 d1 e1")
}

func TestACommandIsStoppedWhenItsLeaseIsLost(t *testing.T) {
	c := newQueueCLI(t)
	c.ok("queue", "alter", "q", "--set", "share.record.lock.duration.ms=2000")
	r := c.start(nil, "consume", "t", "--queue", "q", "--follow", "--exec", `(trap 'echo stopped; exit 1' TERM; echo started; while sleep 0.05; do :; done; sleep 1); true`)
	r.stdout.await(t, "started")
	c.ok("queue", "seek", "q", "--to", "latest")
	r.stdout.await(t, "stopped")
	r.stderr.await(t, "lease")
}

// Each kind of worker holds a job at the same time, and then the command line takes the rest.
func TestWorkersOfEveryKindShareAQueue(t *testing.T) {
	c := newQueueCLI(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	inGo, err := c.queue().Receive(ctx, 1)
	check(err)

	post := func(route, body string, answer any) {
		res, err := http.Post(c.srv.URL()+"/v1/queues/q/"+route, "application/json", strings.NewReader(body))
		check(err)
		defer res.Body.Close()
		check(json.NewDecoder(res.Body).Decode(answer))
	}
	var overHTTP struct{ Value, Receipt, Error string }
	post("receive", `{"topic":"t"}`, &overHTTP)

	kafka, err := kgo.NewClient(kgo.SeedBrokers(c.srv.KafkaAddr()), kgo.ShareGroup("q"), kgo.ConsumeTopics("t"))
	check(err)
	defer kafka.Close()
	fetches := kafka.PollFetches(ctx)
	check(fetches.Err())
	got := string(inGo[0].Value) + overHTTP.Value
	for _, r := range fetches.Records() {
		if got += string(r.Value); string(r.Value) == "e" {
			r.Ack(kgo.AckReject)
		} else {
			r.Ack(kgo.AckAccept)
		}
	}
	check(kafka.FlushAcks(ctx))
	kafka.Close()
	if got != "abcde" {
		t.Fatalf("the workers got %q", got)
	}
	c.hasLeft("")
	check(inGo[0].Accept(ctx))
	if post("settle", fmt.Sprintf(`{"retry":[%q]}`, overHTTP.Receipt), &overHTTP); overHTTP.Error != "" {
		t.Fatal(overHTTP.Error)
	}
	c.ok("queue", "retry", "q")
	c.hasLeft("b2 e1")
}
