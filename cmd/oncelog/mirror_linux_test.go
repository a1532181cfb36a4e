package main

import (
	"strings"
	"testing"
)

func TestATerminalShowsAMirrorsProgress(t *testing.T) {
	t.Parallel()
	source, c := newCLI(t), newCLI(t)
	for range 12 {
		source.stdin = strings.Repeat(strings.Repeat("x", 1023)+"\n", 128)
		source.ok("produce", "t")
	}
	c.ok("mirror", "create", "old", "--from", source.srv.KafkaAddr(), "--throttle", "512KiB")
	mentions(t, c.shownOnTerminal("mirror", "status", "old", "--wait"), ", lag ", "Lag 0 Behind")
	c.ok("mirror", "alter", "old", "--throttle", "0")
	mentions(t, c.shownOnTerminal("mirror", "verify", "old"), "Compared 1536 records")
}
