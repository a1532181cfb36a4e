package fulldisk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

const (
	diskBytes = 16 << 20
	patience  = time.Minute
)

var ctx = context.Background()

// node is a broker with the topics "big" and "kept", and a count of what each acknowledged.
type node struct {
	*brokertest.Broker
	t     *testing.T
	fs    vfs.FS
	root  string
	limit int64

	mu    sync.Mutex
	acked map[string]int64
	log   bytes.Buffer
}

func start(t *testing.T, fs vfs.FS, root string, limit int64) *node {
	n := &node{t: t, fs: fs, root: root, limit: limit, acked: map[string]int64{}}
	n.open()
	t.Cleanup(func() { _ = n.Close() })
	for name, values := range map[string]settings.Values{"big": {"segment.bytes": "1MiB"}, "kept": {"dedup.window.ms": "1d"}} {
		_, _, err := n.CreateTopic(ctx, broker.NewTopic{Name: name, Partitions: 1, Replicas: 1, Settings: values})
		n.must(err)
	}
	return n
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("%v\n%+v", err, n.DiskStats())
	}
}

func (n *node) Write(line []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(line)
}

func (n *node) logged(words string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Contains(n.log.String(), words)
}

func (n *node) dir() string { return filepath.Join(n.root, "data") }

func (n *node) open() {
	n.t.Helper()
	b, err := brokertest.Open(brokertest.Config{Dir: n.dir(), FS: n.fs, MaxDiskBytes: n.limit, Log: slog.New(slog.NewTextHandler(n, nil))})
	if err != nil {
		n.t.Fatal(err)
	}
	n.Broker = b
}

// restart stops the node and starts it again. In memory it first does so by a power cut.
func (n *node) restart() {
	n.t.Helper()
	if mem, ok := n.fs.(*memfs.FS); ok {
		n.fs = mem.PowerCut(memfs.KeepUnsynced, 0)
		_ = n.Close()
		n.open()
		n.checkReads()
	}
	n.must(n.Close())
	n.open()
	n.checkReads()
}

func (n *node) partition(topic string) broker.Partition {
	n.t.Helper()
	p, err := n.Partition(ctx, topic, 0)
	n.must(err)
	return p
}

func valueAt(offset int64, size int) []byte {
	return append(fmt.Appendf(nil, "%d/", offset), bytes.Repeat([]byte{'.'}, size)...)
}

// append stores one record. Each topic has one writer at a time.
func (n *node) append(topic string, size int) error {
	r := record.Record{Value: valueAt(n.acked[topic], size)}
	if topic == "kept" {
		r.ID = fmt.Sprint(n.acked[topic])
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := n.Append(limited, n.partition(topic), &partition.AppendRequest{Records: []record.Record{r}})
	if err == nil {
		n.acked[topic]++
	}
	return err
}

// fill appends until even a small record is refused, and returns the refusal.
func (n *node) fill(topic string) (refusal error) {
	n.t.Helper()
	for _, size := range []int{100 << 10, 10 << 10, 1 << 10} {
		for refusal = nil; refusal == nil; {
			refusal = n.append(topic, size)
		}
		if !errors.Is(refusal, fault.DiskFull) {
			n.must(refusal)
		}
	}
	return refusal
}

// squeeze takes every free byte of the disk, as another program might.
func (n *node) squeeze() {
	n.t.Helper()
	f, err := n.fs.OpenFile(filepath.Join(n.root, "other"), os.O_RDWR|os.O_CREATE)
	n.must(err)
	defer f.Close()
	at, err := f.Size()
	for block := make([]byte, 64<<10); err == nil; at += int64(len(block)) {
		_, err = f.WriteAt(block, at)
	}
	if !vfs.IsNoSpace(err) {
		n.must(err)
	}
}

// eventually repeats a call for as long as it is refused for lack of room.
func (n *node) eventually(call func() error) {
	n.t.Helper()
	err := call()
	for deadline := time.Now().Add(patience); errors.Is(err, fault.DiskFull) && time.Now().Before(deadline); err = call() {
		time.Sleep(5 * time.Millisecond)
	}
	n.must(err)
}

func (n *node) deleteTopic(name string) {
	n.t.Helper()
	topic, err := n.Topic(ctx, name)
	n.must(err)
	n.eventually(func() error { return n.DeleteTopic(ctx, topic) })
	delete(n.acked, name)
}

// checkReads expects each topic to hold exactly what it acknowledged.
func (n *node) checkReads() {
	n.t.Helper()
	for topic, acked := range n.acked {
		req := partition.ReadRequest{To: -1, SkipDeleted: true}
		for more := true; more; {
			reply, err := partition.Read.Call(ctx, n.Driver(), n.partition(topic).Shard, &req)
			n.must(err)
			for i, r := range reply.Records {
				if want := max(req.From, reply.Ends.Start) + int64(i); r.Offset != want || !bytes.HasPrefix(r.Value, valueAt(want, 1)) {
					n.t.Fatalf("%s has %.20q at %d, where %d belongs", topic, r.Value, r.Offset, want)
				}
			}
			req.From, more = reply.Next, len(reply.Records) > 0
		}
		if req.From != acked {
			n.t.Fatalf("%s acknowledged %d records and has %d", topic, acked, req.From)
		}
	}
}

// usedBytes adds up every file of the data directory.
func (n *node) usedBytes() (total int64) {
	n.must(vfs.Walk(n.fs, n.dir(), func(_ string, size int64) error {
		total += size
		return nil
	}))
	return total
}
