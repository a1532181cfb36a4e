package main

import (
	"errors"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

func newCursorCLI(t *testing.T) *cli {
	c := newCLI(t)
	c.ok("topic", "create", "t", "--set", "retention.cursors=wait")
	c.stdin = "a\nb\nc\nd\ne\n"
	c.ok("produce", "t")
	return c
}

func TestSkipPassesRecordsInSeveralPartitionsOnlyWhenTold(t *testing.T) {
	t.Parallel()
	c := newCursorCLI(t)
	c.ok("topic", "alter", "t", "--partitions", "2")
	c.ok("cursor", "seek", "c", "--topic", "t", "--to", "earliest")
	c.fails(exitUsage, "--all-partitions", "cursor", "skip", "c", "--topic", "t")
	c.fails(exitUsage, "not both", "cursor", "skip", "c", "--topic", "t", "--partition", "0", "--all-partitions")
	mentions(t, c.ok("cursor", "skip", "c", "--topic", "t", "--partition", "0"), "t 0 1 1")
	mentions(t, c.ok("cursor", "skip", "c", "--topic", "t", "--all-partitions"), "t 0 2 1", "t 1 0 0")
}

func TestConsumeGoesOnFromItsCursor(t *testing.T) {
	t.Parallel()
	c := newCursorCLI(t)
	c.prints("a\nb\n", "consume", "t", "--cursor", "c", "--to", "2")
	mentions(t, c.ok("cursor", "list"), "c cursor 0 3 t")
	mentions(t, c.ok("cursor", "describe", "c"), "t 0 2 5 3", "holds data back")
	mentions(t, c.ok("cursor", "describe", "c", "--json"), `"lag":3`, `"position":2`)
	mentions(t, c.ok("topic", "describe", "t"), "HELD BACK BY", "c at 2")
	c.prints("c\nd\ne\n", "consume", "t", "--cursor", "c")
	c.prints("", "consume", "t", "--cursor", "c")

	mentions(t, c.ok("cursor", "seek", "c", "--topic", "t", "--to", "earliest", "--dry-run"), "t 0 0")
	c.prints("", "consume", "t", "--cursor", "c")
	c.ok("cursor", "seek", "c", "--topic", "t", "--to", "1")
	mentions(t, c.ok("cursor", "skip", "c", "--topic", "t", "-n", "2"), "t 0 3 2")
	c.prints("d\ne\n", "consume", "t", "--cursor", "c")

	c.ok("topic", "create", "other")
	c.fails(1, "no position", "cursor", "delete", "c", "--topic", "other")
	c.fails(1, "typo", "cursor", "list", "--topic", "typo")
	c.ok("cursor", "delete", "c", "--dry-run")
	c.ok("cursor", "delete", "c")
	c.fails(1, "no cursor", "cursor", "describe", "c")
	c.fails(1, "no position", "cursor", "skip", "c", "--topic", "t")
	c.fails(1, "runs from 0 to 5", "cursor", "seek", "c", "--topic", "t", "--to", "6")
	c.fails(2, "--to", "cursor", "seek", "c", "--topic", "t")
	c.fails(2, "cursor seek", "consume", "t", "--cursor", "c", "--from", "1")
	c.fails(2, "--key", "consume", "t", "--cursor", "c", "--key", "k")
}

func TestConsumeSaysWhatItsCursorMissed(t *testing.T) {
	t.Parallel()
	c := newCursorCLI(t)
	c.ok("cursor", "seek", "c", "--topic", "t", "--to", "1")
	c.ok("topic", "truncate", "t", "--before", "4")
	mentions(t, c.ok("cursor", "describe", "c"), "missed 3 deleted records")
	c.prints("e\n", "consume", "t", "--cursor", "c")
	c.said("missed 3 record(s)")
}

type brokenPipe struct{}

func (brokenPipe) Write([]byte) (int, error) { return 0, errors.New("broken pipe") }

func TestACursorStaysWhenOutputFails(t *testing.T) {
	t.Parallel()
	c := newCursorCLI(t)
	if status := run(t.Context(), c.app(nil, brokenPipe{}, new(output)), []string{"consume", "t", "--cursor", "c"}); status != 1 {
		t.Fatalf("exited %d", status)
	}
	c.prints("a\nb\nc\nd\ne\n", "consume", "t", "--cursor", "c")
}

func TestExecAdvancesTheCursorOnlyOnSuccess(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the commands are for sh")
	}
	t.Parallel()
	c := newCursorCLI(t)
	const script = `v=$(cat); test "$v" != c && echo "$ONCELOG_RECORD_OFFSET=$v$ONCELOG_RECORD_KEY"`
	for _, want := range []string{"0=a\n1=b\n", ""} {
		if status, out := c.run("consume", "t", "--cursor", "c", "--exec", script); status != 1 || out != want {
			t.Fatalf("exited %d after %q, want %q", status, out, want)
		}
		c.said("t-0 at offset 2")
		c.said("--topic t --partition 0") // Without the partition, a record of each would be skipped.
	}
	c.ok("cursor", "skip", "c", "--topic", "t")
	c.stdin = `{"k":"$(echo run); 'x'"}`
	c.ok("produce", "t", "--format", "jsonl", "--key", "k")
	c.prints("3=d\n4=e\n"+`5={"k":"$(echo run); 'x'"}$(echo run); 'x'`+"\n", "consume", "t", "--cursor", "c", "--exec", script)
}

func TestFollowingACursorCoversEveryPartitionOnce(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.ok("topic", "create", "t", "--partitions", "3")
	following := c.start(nil, "consume", "t", "--cursor", "c", "--follow")
	for _, key := range strings.Split("abcdefgh", "") {
		c.stdin = `{"k":"` + key + `"}`
		c.ok("produce", "t", "--format", "jsonl", "--key", "k")
		following.stdout.await(t, `"`+key+`"`)
	}
	c.ok("topic", "alter", "t", "--partitions", "4")
	c.stdin = "added\n"
	c.ok("produce", "t", "--partition", "3")
	following.stdout.await(t, "added")
	if status := following.stop(); status != 0 || strings.Count(following.stdout.String(), "\n") != 9 {
		t.Fatalf("exited %d after %q", status, following.stdout.String())
	}
	c.prints("", "consume", "t", "--cursor", "c")
}

func TestDevRunsTheDemoAndLeavesNothing(t *testing.T) {
	t.Parallel()
	c := &cli{t: t, env: map[string]string{}}
	dev := c.start(nil, "dev", "--demo", "--kafka", "127.0.0.1:0", "--http", "127.0.0.1:0")
	found := regexp.MustCompile(`(?s)Console +(\S+).*Data +(.+) \(`).FindStringSubmatch(dev.stderr.await(t, "Ctrl-C"))
	c.env["ONCELOG_SERVER"] = found[1]
	c.start(nil, "consume", "demo-orders", "--from", "latest", "--follow").stdout.await(t, `"synthetic":true`)
	if status := dev.stop(); status != 0 || strings.Contains(dev.stderr.String(), "disturbed") {
		t.Fatalf("exited %d: %s", status, dev.stderr.String())
	}
	if _, err := os.Stat(found[2]); !os.IsNotExist(err) {
		t.Errorf("%s is still there: %v", found[2], err)
	}
}
