package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// copier moves each record of the topic "in" to both partitions of "out", exactly once.
type copier struct {
	b       *Broker
	in, out *meta.Topic
}

const copierRecords = 4

func openCopier(ctx context.Context, fsys vfs.FS) (c copier, err error) {
	if c.b, err = open(node.Config{Dir: "data", FS: fsys}); err != nil {
		return c, err
	}
	if c.in, err = c.b.Topic(ctx, "in"); err == nil {
		c.out, err = c.b.Topic(ctx, "out")
	}
	return c, err
}

// position opens the cursor once no transaction is moving it, and returns where it is.
func (c copier) position(ctx context.Context) (Cursor, int64, error) {
	ref := Cursor{Name: "copier", Partition: PartitionsOf(c.in)[0]}
	for {
		state, err := c.b.OpenCursor(ctx, ref.Name, ref.Partition, record.Earliest)
		if errors.Is(err, fault.UnstableOffset) && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
			continue
		}
		if err != nil {
			return ref, 0, err
		}
		ref.Reader = state.Reader
		return ref, state.Offset, nil
	}
}

// run returns how many records it was told have been copied.
func (c copier) run(ctx context.Context) (next int64, err error) {
	ref, next, err := c.position(ctx)
	for err == nil && next < copierRecords {
		value := []byte{byte('0' + next)}
		copies := TxnAppend{Topic: c.out, Records: []record.Record{{Partition: 0, Value: value}, {Partition: 1, Value: value}}}
		if _, err = c.b.Transact(ctx, []TxnAppend{copies}, []TxnAck{{Cursor: ref, Before: next + 1}}); err == nil {
			if next++; next == 2 {
				err = c.b.driver.Checkpoint(ctx)
			}
		}
	}
	return next, err
}

// check waits until no transaction is open, then holds both partitions to the cursor.
func (c copier) check(ctx context.Context, acknowledged int64) error {
	for c.b.node.TxnStats().Open > 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	_, position, err := c.position(ctx)
	if err != nil || position < acknowledged {
		return fmt.Errorf("the cursor is at %d after %d commits: %w", position, acknowledged, err)
	}
	for _, p := range PartitionsOf(c.out) {
		got := ""
		for from := int64(0); ; {
			read, err := partition.Read.Call(ctx, c.b.router, p.Shard, &partition.ReadRequest{From: from, To: -1})
			if err != nil {
				return err
			}
			if read.Ends.Stable != read.Ends.High {
				return fmt.Errorf("%s is stuck at %+v", p, read.Ends)
			}
			for _, r := range read.Records {
				got += string(r.Value)
			}
			if from = read.Next; from >= read.Ends.High {
				break
			}
		}
		if want := "0123456789"[:position]; got != want {
			return fmt.Errorf("%s holds %q, and the cursor says %q", p, got, want)
		}
	}
	return nil
}

func copierDisk(t *testing.T) *memfs.FS {
	fsys, ctx := memfs.New(), t.Context()
	b, err := open(node.Config{Dir: "data", FS: fsys})
	if err != nil {
		t.Fatal(err)
	}
	in, _, err := b.CreateTopic(ctx, NewTopic{Name: "in", Partitions: 1, Replicas: Default})
	if err != nil {
		t.Fatal(err)
	}
	_, _, createErr := b.CreateTopic(ctx, NewTopic{Name: "out", Partitions: 2, Replicas: Default})
	_, appendErr := b.AppendRouted(ctx, in, slices.Repeat([]record.Record{{Value: []byte("v")}}, copierRecords), false)
	if err := errors.Join(createErr, appendErr, b.node.Close()); err != nil {
		t.Fatal(err)
	}
	return fsys
}

func TestTransactIsAllOrNoneAtEveryPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := copierDisk(t)
		for step, finished := 1, false; !finished; step++ {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			disk := start.Image(memfs.DropUnsynced, 0)
			c, err := openCopier(ctx, disk)
			if err != nil {
				t.Fatal(err)
			}
			disk.SetHook(memfs.FailAt(disk.Steps()+step, memfs.ErrPowerCut))
			// The journal may keep retrying on the dead disk, until it is closed.
			doomed := c.b
			time.AfterFunc(time.Second, func() { _ = doomed.node.Close() })
			acknowledged, _ := c.run(ctx)
			if finished = !disk.Halted(); finished && (acknowledged != copierRecords || step < 30) {
				t.Fatalf("%d records were copied in %d steps", acknowledged, step)
			}
			loss := memfs.Loss(step % 3)
			disk = disk.PowerCut(loss, uint64(step))
			_ = doomed.node.Close()

			if c, err = openCopier(ctx, disk); err == nil {
				err = c.check(ctx, acknowledged)
			}
			if err == nil {
				_, err = c.run(ctx)
			}
			if err == nil {
				err = errors.Join(c.check(ctx, copierRecords), c.b.node.Close())
			}
			if cancel(); err != nil {
				t.Fatalf("power cut at step %d, %s: %v", step, loss, err)
			}
		}
	})
}
