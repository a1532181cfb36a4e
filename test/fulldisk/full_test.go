package fulldisk

import (
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

var stories = map[string]func(*node){
	"the node fills the disk":           nodeFillsDisk,
	"another program fills the disk":    otherFillsDisk,
	"acknowledgements fill the journal": acknowledgementsFillJournal,
	"the other program frees the disk":  otherFreesDisk,
}

func TestInMemory(t *testing.T) {
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fs := memfs.New()
			fs.SetLimit(diskBytes)
			story(start(t, fs, ".", 0))
		})
	}
}

// acknowledge moves a cursor on "kept" so many times.
func (n *node) acknowledge(times int) {
	n.t.Helper()
	c := broker.Cursor{Name: "reader", Partition: n.partition("kept")}
	var from int64
	n.eventually(func() error {
		state, err := n.OpenCursor(ctx, c.Name, c.Partition, record.Earliest)
		if err == nil {
			from = state.Offset
		}
		return err
	})
	for i := range int64(times) {
		n.eventually(func() error {
			_, err := n.AckCursor(ctx, c, from+i+1, nil, nil)
			return err
		})
	}
}

func (n *node) seed(records int) {
	for range records {
		n.must(n.append("kept", 100))
	}
}

// survive expects all but appends to work on a full disk, and those too once "big" is gone.
func (n *node) survive() {
	n.t.Helper()
	n.checkReads()
	n.acknowledge(5)
	n.restart()
	n.acknowledge(5)
	n.deleteTopic("big")
	n.eventually(func() error { return n.append("kept", 100<<10) })
	n.restart()
	n.must(n.Healthy())
}

func nodeFillsDisk(n *node) {
	n.seed(10)
	refusal := n.fill("big")
	if st := n.DiskStats(); !strings.Contains(refusal.Error(), "disk.reserve.bytes") || !st.Full || n.usedBytes() < diskBytes*3/4 {
		n.t.Fatalf("with %d bytes used and %+v, the refusal is: %v", n.usedBytes(), st, refusal)
	}
	n.survive()
}

// otherFillsDisk leaves no room while acknowledged records are still in memory.
func otherFillsDisk(n *node) {
	for range 50 {
		n.must(n.append("big", 100<<10))
	}
	n.seed(200)
	n.squeeze()
	_ = n.fill("kept")
	n.squeeze()
	n.survive()
}

// acknowledgementsFillJournal writes several times the reserve file on a disk with no room.
func acknowledgementsFillJournal(n *node) {
	const acknowledgements = 500 // Each takes a block of the journal.
	for range 50 {
		n.must(n.append("big", 100<<10))
	}
	n.seed(acknowledgements + 10)
	n.must(n.Close()) // That gives back the journal's spare files.
	n.open()
	n.squeeze()
	n.acknowledge(acknowledgements)
	n.survive()
}

func otherFreesDisk(n *node) {
	n.seed(10)
	n.squeeze()
	_ = n.fill("big")
	n.must(n.fs.Remove(filepath.Join(n.root, "other")))
	n.eventually(func() error { return n.append("big", 100<<10) })
	n.checkReads()
	if st := n.DiskStats(); st.Full || st.ReserveFileBytes != st.ReserveBytes {
		n.t.Fatalf("the node has not recovered its reserve: %+v", st)
	}
}

func TestTheLimitBoundsEveryFile(t *testing.T) {
	n := start(t, memfs.New(), ".", diskBytes)
	n.seed(10)
	set, err := n.EnsureIDSet(ctx, "s", broker.IDSetOptions{})
	n.must(err)
	ids := func(op idset.Op, id string) error {
		_, err := n.CallIDs(ctx, set.Name, &idset.Call{Op: op, Owner: "me", IDs: strings.Fields(strings.Repeat(id+" ", 1000))})
		return err
	}
	n.must(ids(idset.Lock, "before"))

	refusal := n.fill("big")
	if used := n.usedBytes(); !strings.Contains(refusal.Error(), "--max-disk") || used > diskBytes || used < diskBytes*3/4 {
		t.Fatalf("with %d bytes used, the refusal is: %v", used, refusal)
	}
	if err := ids(idset.Lock, "after"); !errors.Is(err, fault.DiskFull) {
		t.Fatalf("a new lock gave %v", err)
	}
	n.must(ids(idset.Commit, "before"))
	n.acknowledge(5)
	n.restart()

	_, err = n.Truncate(ctx, n.partition("big"), record.AtOffset(n.acked["big"]/2), false)
	n.must(err)
	n.eventually(func() error { return n.append("big", 100<<10) })
	n.checkReads()
}

func TestManyWritersStayUnderTheLimit(t *testing.T) {
	n := start(t, memfs.New(), ".", diskBytes)
	p, req := n.partition("big"), &partition.AppendRequest{Records: []record.Record{{Value: make([]byte, 200<<10)}}}
	var writers sync.WaitGroup
	for range 200 {
		writers.Go(func() {
			for {
				if _, err := n.Append(ctx, p, req); err != nil {
					if !errors.Is(err, fault.DiskFull) {
						t.Error(err)
					}
					return
				}
			}
		})
	}
	writers.Wait()
	n.must(n.Driver().Checkpoint(ctx))
	if used := n.usedBytes(); used > diskBytes {
		t.Fatalf("the directory takes %d bytes, and its limit is %d", used, diskBytes)
	}
}

func TestATinyLimitIsRefused(t *testing.T) {
	if _, err := brokertest.Open(brokertest.Config{Dir: "data", FS: memfs.New(), MaxDiskBytes: 1000}); !errors.Is(err, fault.InvalidSetting) {
		t.Fatal(err)
	}
}
