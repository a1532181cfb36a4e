package main

import "testing"

func TestIDsOfATopic(t *testing.T) {
	c := newCLI(t)
	c.ok("topic", "create", "t", "--partitions", "6", "--set", "dedup.window.ms=1h")
	c.stdin = `{"source": "shop", "id": 1}` + "\n"
	c.ok("produce", "t", "--id", "source", "--id", "id")
	mentions(t, c.ok("ids", "check", "--topic", "t", "--part", "shop", "--part", "1"), `["shop","1"] stored 2`)
	c.stdin = `["shop","1"]` + "\nother\n"
	mentions(t, c.ok("ids", "forget", "--topic", "t", "--dry-run", "--json"), `{"ids":[{"stored":"`, `,{}]}`)
	mentions(t, c.ok("ids", "forget", "--topic", "t", `["shop","1"]`), "forgotten, stored 2")
	c.prints(`["shop","1"]  not remembered`+"\n", "ids", "check", "--topic", "t", `["shop","1"]`)
	c.fails(2, "--part needs --topic", "ids", "check", "set", "--part", "a")
	c.fails(2, "either --part or IDs", "ids", "check", "--topic", "t", "--part", "a", "b")
	c.fails(1, "does not exist", "ids", "forget", "--topic", "absent", "a")
}
