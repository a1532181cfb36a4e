package main

import (
	"strings"
	"testing"
)

func TestIDsCommands(t *testing.T) {
	c := newCLI(t)
	c.fails(1, "oncelog ids create", "ids", "lock", "mail", "a")
	c.fails(2, "--window must be above zero", "ids", "create", "mail", "--window", "0")
	c.ok("ids", "create", "mail", "--window", "7d", "--shards", "2")
	c.said("window 7d, lock timeout 30s, 2 shards")
	c.fails(1, "already exists", "ids", "create", "mail")
	c.ok("ids", "alter", "mail", "--lock-timeout", "1h")
	c.prints("SET   WINDOW  LOCK TIMEOUT  SHARDS\nmail  7d      1h0m0s        2\n", "ids", "list")

	c.prints("a  2  locked\nb  2  locked\n", "ids", "lock", "mail", "--owner", "me", "a", "b")
	if status, out := c.run("ids", "lock", "mail", "a", "c"); status != 1 || out != "a  3  busy\nc  2  locked\n" {
		t.Fatalf("a lock with no owner exits %d with %q", status, out)
	}
	owner := strings.TrimSpace(c.stderr[strings.LastIndex(c.stderr, " "):])
	c.fails(2, "--owner", "ids", "rollback", "mail", "c")
	c.prints("c  1  open\n", "ids", "rollback", "mail", "--owner", owner, "c")
	c.stdin = "\uFEFFa\r\n\nc\n"
	c.prints(`{"status":[4,4],"unlocked":[1]}`+"\n", "ids", "commit", "mail", "--owner", "me", "--json")
	c.stdin = "a\n" + strings.Repeat("x", 1025)
	c.fails(1, "line 2", "ids", "forget", "mail")

	c.ok("ids", "rotate-key")
	c.said("key 2")
	c.prints("a  4  exists\n", "ids", "forget", "mail", "a", "--dry-run")
	c.prints("a  1  open\n", "ids", "forget", "mail", "a")
	c.prints("a  1  open\nb  3  busy\nc  4  exists\n", "ids", "check", "mail", "a", "b", "c")
	mentions(t, c.ok("ids", "describe", "mail"), "Commits without a lock: 1")
	c.ok("ids", "delete", "mail", "--dry-run")
	c.said("1 lock")
	c.ok("ids", "delete", "mail")
	c.fails(1, "does not exist", "ids", "describe", "mail")
}
