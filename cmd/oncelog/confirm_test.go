package main

import (
	"testing"
	"time"

	"github.com/oncelog/oncelog/oncelogtest"
)

// withOrders has a topic and an ID set whose three IDs are more than a millisecond old.
func withOrders(t *testing.T) *cli {
	c := newCLI(t, oncelogtest.WithSettings(map[string]string{"dedup.window.ms": "7d"}))
	c.stdin = `{"id":"a"}` + "\n" + `{"id":"b"}` + "\n" + `{"id":"c"}` + "\n"
	c.ok("produce", "t", "--id", "id", "--format", "jsonl")
	c.ok("ids", "create", "s")
	c.ok("ids", "lock", "s", "--owner", "o", "a", "b", "c")
	c.ok("ids", "commit", "s", "--owner", "o", "a", "b", "c")
	time.Sleep(5 * time.Millisecond)
	return c
}

func TestADryRunSaysWhatASettingDeletes(t *testing.T) {
	c := withOrders(t)
	const nothing = "deletes nothing now"
	for setting, want := range map[string]string{
		"retention.ms=1":            "Topic t loses 3 of its 3 records, with a retention of 1ms.",
		"retention.ms=1d":           nothing,
		"retention.bytes=0":         "loses 3 of its 3 records",
		"retention.bytes=1GB":       nothing,
		"dedup.window.ms=1":         "forgets the IDs older than 1ms, of about 3",
		"dedup.window.ms=0":         "forgets all its IDs, about 3",
		"dedup.window.ms=1d":        nothing,
		"dedup.id=key":              "reads IDs from another place",
		"cleanup.policy=compact":    "is compacted: of 3 records",
		"retention.cursors=consume": nothing,
		"segment.ms=1":              nothing,
	} {
		mentions(t, c.ok("topic", "alter", "t", "--dry-run", "--set", setting), want)
		mentions(t, c.ok("topic", "defaults", "--dry-run", "--set", setting), want)
	}
	mentions(t, c.ok("topic", "defaults", "--dry-run", "--unset", "dedup.window.ms"), "forgets all its IDs")
	mentions(t, c.ok("ids", "alter", "s", "--dry-run", "--window", "1ms"), "ID set s forgets the IDs older than 1ms, of about 3")
	mentions(t, c.ok("ids", "alter", "s", "--dry-run", "--window", "1d"), nothing)
	c.fails(exitFailure, "retention.ms", "topic", "alter", "t", "--dry-run", "--set", "retention.sm=1")
	mentions(t, c.ok("topic", "defaults"), "dedup.window.ms 604800000")

	c.ok("topic", "alter", "t", "--set", "retention.cursors=wait", "--set", "retention.ms=1")
	mentions(t, c.ok("topic", "alter", "t", "--dry-run", "--unset", "retention.cursors"), "loses 3 of its 3 records")
	c.ok("topic", "alter", "t", "--unset", "retention.ms")
	mentions(t, c.ok("consume", "t", "--cursor", "billing", "--to", "2"), `"b"`)
	mentions(t, c.ok("topic", "alter", "t", "--dry-run", "--set", "retention.cursors=consume"), "loses 2 of its 3 records")
	mentions(t, c.ok("topic", "alter", "t", "--dry-run", "--set", "backlog.quota.bytes=0", "--set", "backlog.quota.policy=evict"), "loses 3 of its 3")
	mentions(t, c.ok("consume", "t"), `"a"`, `"c"`)

	c.ok("topic", "alter", "t", "--set", "dedup.window.ms=0") // A script is not asked.
	mentions(t, c.ok("topic", "describe", "t"), "dedup.window.ms 0")
}

func TestAnACLWithoutAuthSaysThatItIsNotEnforced(t *testing.T) {
	c := newCLI(t)
	c.ok("acl", "add", "ann", "--topic", "t", "--allow", "read")
	c.said("not enforced")
}
