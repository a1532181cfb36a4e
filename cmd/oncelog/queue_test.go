package main

import (
	"strings"
	"testing"

	"github.com/oncelog/oncelog"
)

// newQueueCLI has a topic t with the records a to e, and settings for a queue q that retries at once, twice.
func newQueueCLI(t *testing.T) *cli {
	t.Parallel()
	c := newCursorCLI(t)
	c.ok("queue", "alter", "q", "--set", "share.retry.backoff.ms=0", "--set", "share.delivery.count.limit=3")
	c.said("does not exist yet")
	return c
}

func (c *cli) queue() *oncelog.Queue {
	c.t.Helper()
	topic, err := c.srv.Store().Topic(c.t.Context(), "t")
	if err != nil {
		c.t.Fatal(err)
	}
	q, err := topic.Queue(c.t.Context(), "q")
	if err != nil {
		c.t.Fatal(err)
	}
	return q
}

func TestQueueCommands(t *testing.T) {
	c := newQueueCLI(t)
	c.fails(exitFailure, `"q"`, "queue", "describe", "q")
	c.prints(`{"queues":[]}`+"\n", "queue", "list", "--json")
	jobs, err := c.queue().Poll(t.Context(), 4)
	if err != nil || jobs[0].Reject(t.Context(), "bad\x1b[2J") != nil || jobs[1].Reject(t.Context(), "") != nil || jobs[2].Retry(t.Context(), 1e12) != nil {
		t.Fatal(err)
	}
	mentions(t, c.ok("queue", "list", "--topic", "t"), "q 1 1 1 2")
	mentions(t, c.ok("queue", "describe", "q"), "share.delivery.count.limit 3", "5 1 1 1 2")
	mentions(t, c.ok("queue", "describe", "q", "--json"), `"in_flight":1`, `"share.ordering":"none"`)
	mentions(t, c.ok("queue", "dead", "q"), `"rejected: bad\x1b[2J" - a`, "rejected - b")
	if out := c.ok("queue", "dead", "q", "--json", "--limit", "1"); strings.Count(out, "\n") != 1 || !strings.Contains(out, `"value":"a"`) {
		t.Errorf("printed %s", out)
	}

	c.fails(exitFailure, "offset", "queue", "retry", "q", "--topic", "t", "--partition", "0", "--offset", "4")
	c.fails(exitUsage, "--topic needs a name", "queue", "delete", "q", "--topic", "")
	c.prints(`{"retried":1}`+"\n", "queue", "retry", "q", "--offset", "1", "--json")
	c.prints("b\ne\n", "consume", "t", "--queue", "q")
	c.said("1 job left to retry")
	c.ok("queue", "retry", "q")
	c.prints("a\n", "consume", "t", "--queue", "q")

	c.fails(exitFailure, "share.ordering", "queue", "alter", "q", "--set", "share.orderng=key")
	c.ok("queue", "alter", "q", "--unset", "share.delivery.count.limit")
	mentions(t, c.ok("queue", "describe", "q", "--all"), "share.delivery.count.limit 5")
	mentions(t, c.ok("queue", "seek", "q", "--to", "earliest", "--dry-run"), "t 0 2 0")
	c.prints("", "consume", "t", "--queue", "q")
	c.ok("queue", "seek", "q", "--topic", "t", "--to", "3")
	mentions(t, c.ok("consume", "t", "--queue", "q", "--json"), `"value":"d"`, `"attempt":1}`)

	mentions(t, c.ok("queue", "delete", "q", "--dry-run"), "t 0 5 5")
	c.ok("queue", "delete", "q")
	c.fails(exitFailure, `"q"`, "queue", "delete", "q")
}

func TestWrongUsageOfQueues(t *testing.T) {
	c := &cli{t: t}
	for line, want := range map[string]string{
		"consume t --queue=":                         "needs a name",
		"consume t --queue q --cursor c":             "not both",
		"consume t --queue q --from latest":          "queue seek",
		"consume t --queue q --partition 0":          "--partition",
		"consume t --queue q --uncommitted":          "share.isolation.level",
		"consume t --queue q --workers 2":            "needs --exec",
		"consume t --queue q --exec=":                "needs a command",
		"consume t --cursor c --exec=":               "needs a command",
		"consume t --queue q --exec cat --workers 0": "from 1 to",
		"consume t --cursor c --workers 2":           "needs --queue",
		"queue alter q":                              "set unset",
		"queue seek q":                               "--to",
		"queue dead q --limit 0":                     "at least 1",
	} {
		c.fails(exitUsage, want, strings.Fields(line)...)
	}
}

func TestJobsStayWhenOutputFails(t *testing.T) {
	c := newQueueCLI(t)
	if status := run(t.Context(), c.app(nil, brokenPipe{}, new(output)), []string{"consume", "t", "--queue", "q"}); status != exitFailure {
		t.Fatalf("exited %d", status)
	}
	if out := c.ok("consume", "t", "--queue", "q", "--json"); strings.Count(out, `"attempt":1}`) != 5 {
		t.Errorf("then printed %s", out)
	}
}
