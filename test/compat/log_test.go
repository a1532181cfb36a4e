package compat

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/test/compat/driver"
)

// Each client writes with every codec that it has, and reads it all back.
func TestEveryClientAndCodec(t *testing.T) {
	t.Parallel()
	shared(t).eachClient(func(b *broker, c client) {
		began := time.Now().Truncate(time.Millisecond)
		topic := b.topic(3)
		var sent []event
		for _, codec := range c.codecs {
			events := makeEvents(codec, 1000)
			for i := range events {
				if c.noIDs {
					events[i].id = ""
				}
			}
			must(b.t, b.produce(c, driver.Job{Topic: topic, Codec: codec, Murmur2: true}, events))
			sent = append(sent, events...)
		}

		got := b.readAll(c, topic, len(sent))
		expectOnce(b.t, got, sent)
		next := make([]int64, 3)
		for _, r := range got {
			if r.offset != next[r.partition] || r.time.Before(began) || r.time.After(time.Now()) {
				b.t.Fatalf("read %+v; want offset %d and a time since %v", r, next[r.partition], began)
			}
			next[r.partition]++
		}
		expectKeyOrder(b.t, got, sent)

		// A client that doubts the broker stops compressing, and says nothing.
		stored := map[string]bool{}
		for _, r := range b.scan(topic) {
			stored[allCodecs[r.Attrs.CompressionType()]] = true
		}
		for _, codec := range c.codecs {
			if !stored[codec] {
				b.t.Errorf("no stored batch has the codec %s", codec)
			}
		}
	})
}

func expectKeyOrder(t *testing.T, got []record, sent []event) {
	t.Helper()
	byKey := map[string][]event{}
	for _, e := range sent {
		byKey[e.key] = append(byKey[e.key], e)
	}
	for _, r := range got {
		if want := byKey[r.key][0]; r.event != want {
			t.Fatalf("read %+v before %+v", r, want)
		}
		byKey[r.key] = byKey[r.key][1:]
	}
}

func TestFileSurvivesKill(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	// Slim images drop dpkg's log, but have licences.
	var text string
	for _, path := range []string{"/var/log/dpkg.log", "../../LICENSE"} {
		if data, err := os.ReadFile(path); err == nil {
			text += string(data)
		}
	}
	if text == "" {
		t.Fatal("no file to send")
	}
	b := private(t, brokerKinds[0])
	b.cli(nil, "topic", "create", "file")
	b.cli(strings.NewReader(text), "produce", "file")
	b.crash()

	got := run(t, nil, kcat(t), "-b", b.bootstrap(), "-C", "-t", "file", "-e", "-q")
	if got != text {
		gotLines, wantLines := strings.Split(got, "\n"), strings.Split(text, "\n")
		t.Fatalf("kcat read %d bytes in %d lines, want %d in %d; same lines in any order: %v", len(got), len(gotLines), len(text), len(wantLines),
			slices.Equal(slices.Sorted(slices.Values(gotLines)), slices.Sorted(slices.Values(wantLines))))
	}
}
