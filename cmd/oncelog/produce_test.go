package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestLinesComeBackExactly(t *testing.T) {
	c := newCLI(t)
	noise := make([]byte, 3*uploadBatchBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	input := "\uFEFFfirst\r\n\n\n \x00\n" + string(noise) + "\n"
	c.prints("", "produce", "t", c.file("events.log", input))
	c.said(fmt.Sprintf("stored %d records, 0 duplicates", strings.Count(input, "\n")))
	c.prints(input, "consume", "t")
}

func TestFieldsAndSelection(t *testing.T) {
	c := newCLI(t)
	c.ok("topic", "create", "t", "--partitions", "3", "--set", "dedup.window.ms=1d", "--set", "retention.ms=1d")
	file := c.file("orders.csv", "Orders\n\nID;User;At\n1;ann;2020-01-01 10:00\n2;bo;2020-01-01 11:00\n1;ann;2020-01-01 10:00\n3;ann;2020-01-01 12:00\n")
	args := []string{"produce", "t", file, "--key", "user", "--id", "id", "--time", "at", "--json"}
	c.fails(exitFailure, "--timezone", args...)
	args = append(args, "--timezone", "Europe/Berlin")
	c.prints(`{"duplicates":1,"skipped":0,"stored":3}`+"\n", args...)
	c.said("taking line 3 as the header")
	c.said("as early as 2020-01-01T09:00:00Z are already past the topic's retention")
	c.ok(args...)
	c.said("stored 0 records, 4 duplicates")

	row := func(id int, user string) string {
		return fmt.Sprintf(`{"id":"%d","user":"%s","at":"2020-01-01 %d:00"}`+"\n", id, user, 9+id)
	}
	c.prints(row(1, "ann")+row(2, "bo")+row(3, "ann"), "consume", "t")
	c.prints(row(2, "bo"), "consume", "t", "--from", "2020-01-01T10:00:00Z", "--to", "2020-01-01T11:00:00Z")
	c.prints(row(1, "ann"), "consume", "t", "--key", "ann", "--to", "2020-01-01T11:00:00Z", "--last", "1")
	c.prints("", "consume", "t", "--last", "0")
	c.prints("", "consume", "t", "--from", "-5d")
	mentions(t, c.ok("consume", "t", "--key", "bo", "--json"), `"time":"2020-01-01T10:00:00Z","key":"bo"`, `"id":"2"`)
}

func TestRecordsAreCopiedThroughAPipe(t *testing.T) {
	c := newCLI(t)
	var input strings.Builder
	for i := range 60 {
		key := []string{`"key":"a"`, `"key":"b"`, `"key":""`, `"key_base64":"/w=="`, `"key":"c"`}[i%5]
		value := []string{`"value":null`, `"value":""`, `"value_base64":"AP8="`, `"value":"a\r\n"`}[i%4]
		// The times run backwards, so only the partitions can keep the order.
		fmt.Fprintf(&input, `{"time":"2026-01-01T00:00:%02d.123456789Z",%s,%s,"id":"%d","headers":[{"key":"h","value":null},{"key":"h","value":""}]}`+"\n", 59-i, key, value, i)
	}
	input.WriteString(`{"time":"1969-12-31T23:59:59.999Z","key":null,"value":"v","id":null,"headers":[{"key_base64":"/g==","value_base64":"/Q=="}]}` + "\n")
	place := regexp.MustCompile(`"partition":\d+,"offset":\d+,`)
	key := regexp.MustCompile(`"key(_base64)?":[^,]*`)
	byKey := func(text string) string {
		lines := slices.Collect(strings.Lines(place.ReplaceAllString(text, "")))
		slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(key.FindString(a), key.FindString(b)) })
		return strings.Join(lines, "")
	}
	piped := input.String()
	for _, partitions := range []string{"3", "7", "1"} {
		topic := "t" + partitions
		c.ok("topic", "create", topic, "--partitions", partitions, "--set", "dedup.window.ms=1d", "--set", "retention.ms=-1")
		c.stdin = piped
		c.ok("produce", topic, "--format", "records")
		out := c.ok("consume", topic, "--json")
		if got := byKey(out); got != byKey(input.String()) {
			t.Fatalf("from\n%s%s has\n%s", piped, topic, got)
		}
		piped = out
	}
	c.fails(exitUsage, "leave out --key", "produce", "t1", "--format", "records", "--key", "k")
	c.stdin = "a value\n"
	c.fails(exitFailure, "consume --json", "produce", "t1", "--format", "records")
}

func TestSkipResumesAtABadRow(t *testing.T) {
	c := newCLI(t)
	first, second := c.file("a.jsonl", "1\n\n2\n"), c.file("b.jsonl", "3\n{bad\n5\n")
	c.fails(exitFailure, "b.jsonl: line 2: not valid JSON", "produce", "t", first, second)
	c.said("--skip 3 resumes there, and --skip 4 after it")
	c.fails(exitFailure, "--skip 3 resumes there", "produce", "t", first, second, "--skip", "3")
	c.ok("produce", "t", first, second, "--skip", "4")
	c.fails(exitFailure, "past the end", "produce", "t", first, "--skip", "4")
	c.fails(exitFailure, "missing.jsonl", "produce", "t", first, first+"missing.jsonl")
	c.prints("1\n2\n3\n5\n", "consume", "t")
}

func TestSkipResumesAtARefusedRecord(t *testing.T) {
	c := newCLI(t)
	c.ok("topic", "create", "small", "--partitions", "3", "--set", "max.message.bytes=2000")
	file := c.file("rows.csv", "k,v\na,x\nb,x\nc,"+strings.Repeat("x", 3000)+"\nd,x\n")
	c.fails(exitFailure, "rows.csv: line 4", "produce", "small", file, "--key", "k")
	c.said("--skip 2 resumes there")
	c.ok("produce", "small", file, "--key", "k", "--skip", "3")
	if got := c.ok("consume", "small"); strings.Count(got, "\n") != 3 {
		t.Errorf("stored %s", got)
	}

	c.ok("topic", "create", "ordered", "--set", "message.timestamp.order=ascending")
	c.stdin = "t\n1700000001\n1700000002\n1700000000\n"
	c.fails(exitFailure, "standard input: line 4", "produce", "ordered", "--time", "t")
	c.prints(`{"t":"1700000001"}`+"\n"+`{"t":"1700000002"}`+"\n", "consume", "ordered")
}

func TestIDsNeedAWindow(t *testing.T) {
	c := newCLI(t)
	file := c.file("a.jsonl", `{"id":1}`)
	c.fails(exitFailure, "--set dedup.window.ms", "produce", "t", file, "--id", "id")
	c.ok("topic", "create", "t") // The refusal has left none behind.
	c.fails(exitFailure, "dedup.window.ms", "produce", "t", file, "--id", "id")
}

func TestASlowPipeIsFollowed(t *testing.T) {
	c := newCLI(t)
	c.ok("topic", "create", "t")
	input, pipe := io.Pipe()
	defer pipe.Close()
	consumer, producer := c.start(nil, "consume", "t", "--follow"), c.start(input, "produce", "t")
	for _, line := range []string{"a\n", "b\n"} {
		_, _ = io.WriteString(pipe, line)
		consumer.stdout.await(t, line)
	}
	if consumer.stop() != 0 || producer.stop() != exitFailure {
		t.Errorf("after a signal, consume exited %d and produce %d", consumer.stop(), producer.stop())
	}
	mentions(t, producer.stderr.String(), "stored 2 records", "--skip 2")
}
