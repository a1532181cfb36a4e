package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/oncelog/oncelog/server"
)

func TestDescribeShowsTheRestBesideAStoppedPartition(t *testing.T) {
	dir := t.TempDir()
	serve := func(work func(*cli)) {
		srv, err := server.Open(dir, server.Config{HTTP: "127.0.0.1:0"})
		if err != nil {
			t.Fatal(err)
		}
		defer srv.Close()
		work(&cli{t: t, srv: srv, env: map[string]string{"ONCELOG_SERVER": srv.URL()}})
	}
	serve(func(c *cli) {
		c.ok("topic", "create", "t", "--partitions", "3")
		for _, partition := range []string{"0", "1", "2"} {
			c.stdin = "a\nb\n"
			c.ok("produce", "t", "--partition", partition)
		}
	})
	broken := filepath.Join(dir, "topics", "t-1")
	if err := errors.Join(os.RemoveAll(broken), os.WriteFile(broken, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	serve(func(c *cli) {
		status, shown := c.run("topic", "describe", "t")
		if status != exitFailure {
			t.Errorf("it exits %d", status)
		}
		mentions(t, shown, "0 0 2 ", "1 ? ? ? ", "2 0 2 ")
		mentions(t, c.stderr, "partition 1: ", "has stopped")
		t.Log(shown, c.stderr)
		_, shown = c.run("topic", "describe", "t", "--json")
		mentions(t, shown, `"error":`, "has stopped")
	})
}
