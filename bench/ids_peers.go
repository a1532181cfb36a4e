package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// redisPeer syncs before each reply. It takes no snapshot and never rewrites its log, which would slow it.
var redisPeer = &Peer{New: func(dir string) (testrig.Cluster, error) {
	server, err := exec.LookPath("redis-server")
	if err != nil {
		return nil, err
	}
	port, err := testrig.ReservePorts()
	return testrig.Cluster{{Dir: dir, Addr: testrig.Loopback(port), Argv: []string{
		server, "--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", dir,
		"--appendonly", "yes", "--appendfsync", "always", "--save", "", "--auto-aof-rewrite-percentage", "0",
	}}}, err
}}

// setInRedis speaks the protocol itself, so that its client takes as little of the processors as can be.
func setInRedis(t *Trial) error {
	held := t.Size(manyIDs, fewIDs)
	t.Note("from %d million held", held/1e6)
	store, err := once(t, func() (*idStore, error) {
		want := []byte("+OK\r\n" + strings.Repeat("+QUEUED\r\n", idBatch) + fmt.Sprintf("*%d\r\n", idBatch) + strings.Repeat("+OK\r\n", idBatch))
		var steps [idWorkers]func([]byte) error
		for i := range steps {
			conn, err := net.Dial("tcp", t.Servers[0].Addr)
			if err != nil {
				return nil, err
			}
			t.Cleanup(conn.Close)
			out, got := bufio.NewWriterSize(conn, 128<<10), make([]byte, len(want))
			set := fmt.Sprintf("*6\r\n$3\r\nSET\r\n$%d\r\n", idBytes)
			steps[i] = func(ids []byte) error {
				// A bufio.Writer keeps its first error for Flush.
				_, _ = out.WriteString("*1\r\n$5\r\nMULTI\r\n")
				for id := range slices.Chunk(ids, idBytes) {
					_, _ = out.WriteString(set)
					_, _ = out.Write(id)
					_, _ = out.WriteString("\r\n$1\r\n1\r\n$2\r\nNX\r\n$2\r\nEX\r\n$7\r\n2592000\r\n")
				}
				_, _ = out.WriteString("*1\r\n$4\r\nEXEC\r\n")
				if err := errors.Join(conn.SetDeadline(time.Now().Add(adminTimeout)), out.Flush()); err != nil {
					return err
				}
				if _, err := io.ReadFull(conn, got); err != nil || bytes.Equal(got, want) {
					return err
				}
				return errors.New("redis did not set every new key")
			}
		}
		store := &idStore{step: func(_ context.Context, worker int, ids []byte) error { return steps[worker](ids) }}
		return store, store.fill(t, held)
	})
	if err != nil {
		return err
	}
	return store.measure(t)
}

// natsPeer is the server that go.mod pins as a tool, at its default of a sync every two minutes.
var natsPeer = &Peer{New: func(dir string) (testrig.Cluster, error) {
	root, err := testrig.Root()
	if err != nil {
		return nil, err
	}
	server, err := exec.Command("go", "-C", filepath.Join(root, "bench"), "tool", "-n", "nats-server").Output()
	if err != nil {
		return nil, fmt.Errorf("build nats-server: %w", err)
	}
	port, err := testrig.ReservePorts()
	return testrig.Cluster{{Dir: dir, Addr: testrig.Loopback(port), Argv: []string{
		strings.TrimSpace(string(server)), "--addr", "127.0.0.1", "--port", strconv.Itoa(port), "--jetstream", "--store_dir", dir,
	}}}, err
}}

// publishToNATS starts each run from an empty stream, since 30 million IDs would take it 7 GB.
func publishToNATS(t *Trial) error {
	t.Note("from none held")
	var streams [idWorkers]jetstream.JetStream
	for i := range streams {
		var err error
		if streams[i], err = t.jetStream(); err != nil {
			return err
		}
	}
	name, value := uniqueName(), payload(100)
	if _, err := streams[0].CreateStream(t.Ctx, jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage, Duplicates: 24 * time.Hour}); err != nil {
		return err
	}
	t.Cleanup(func() error { return streams[0].DeleteStream(t.Ctx, name) })
	store := &idStore{step: func(_ context.Context, worker int, ids []byte) error {
		acks := make([]jetstream.PubAckFuture, 0, idBatch)
		for id := range slices.Chunk(ids, idBytes) {
			ack, err := streams[worker].PublishAsync(name, value, jetstream.WithMsgID(string(id)))
			if err != nil {
				return err
			}
			acks = append(acks, ack)
		}
		<-streams[worker].PublishAsyncComplete()
		for _, ack := range acks {
			select {
			case err := <-ack.Err():
				return err
			case ok := <-ack.Ok():
				if ok.Duplicate {
					return errors.New("NATS took a new ID for a duplicate")
				}
			}
		}
		return nil
	}}
	return store.measure(t)
}
