package node

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/ref"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/cleaner"
	"github.com/oncelog/oncelog/internal/storage/inspect"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// One node's part of Clean and Erase.
var (
	surveyReplicas = shard.Define[replicaRequest, replicaReply](0x0601, shard.ModeRequest, "node.surveyReplicas")
	cleanReplicas  = shard.Define[replicaRequest, replicaReply](0x0602, shard.ModeRequest, "node.cleanReplicas")
)

// blockerPatience is how long cleaning waits for transactions to end, or for a backup.
const blockerPatience = 3 * time.Second

type replicaRequest struct {
	Topic string        `cbor:"1,keyasint"`
	Goals []ReplicaGoal `cbor:"2,keyasint"`
	Key   *[]byte       `cbor:"3,keyasint"` // whose values to count, if any
}

// ReplicaGoal is what a replica must have applied before it starts, and how far it must compact.
type ReplicaGoal struct {
	Shard   shard.ID `cbor:"1,keyasint"`
	Index   int32    `cbor:"2,keyasint"`
	Version uint64   `cbor:"3,keyasint"`
	Start   int64    `cbor:"4,keyasint"`
	High    int64    `cbor:"5,keyasint"`
	Compact int64    `cbor:"6,keyasint"`
}

type replicaReply struct {
	Replicas []replicaResult `cbor:"1,keyasint"`
}

type replicaResult struct {
	Index          int32 `cbor:"1,keyasint"`
	BytesFreed     int64 `cbor:"2,keyasint"`
	RecordsRemoved int64 `cbor:"3,keyasint"`
	DirtyBytes     int64 `cbor:"4,keyasint"`
	Values         int64 `cbor:"5,keyasint"`
}

// eachReplica calls do on each goal's replica once it has caught up. A replica that
// fails does not stop the others, so that what can be cleaned is.
func (n *Node) eachReplica(ctx context.Context, req *replicaRequest, do func(LocalPartition, ReplicaGoal, *replicaResult) error) (*replicaReply, error) {
	reply := &replicaReply{Replicas: make([]replicaResult, len(req.Goals))}
	var failure error
	var waited time.Duration
	for i, goal := range req.Goals {
		began := time.Now()
		p, err := n.awaitReplica(ctx, ref.Partition{Topic: req.Topic, Index: goal.Index, Shard: goal.Shard}, goal, Patience-waited)
		waited += time.Since(began)
		reply.Replicas[i].Index = goal.Index
		if err == nil {
			reply.Replicas[i].DirtyBytes = n.compaction(p).DirtyBytes
			err = do(p, goal, &reply.Replicas[i])
		}
		if failure == nil {
			failure = err
		}
	}
	return reply, failure
}

func (n *Node) awaitReplica(ctx context.Context, name ref.Partition, goal ReplicaGoal, limit time.Duration) (p LocalPartition, err error) {
	p.Partition = name
	await(ctx, limit, func() bool {
		if p.Machine, p.Replica, err = n.Replica(name); err != nil {
			return !fault.Retriable(err)
		}
		if err = p.Replica.Status().Err; err != nil {
			return true
		}
		if ends := p.Machine.Ends(); ends.High < goal.High || ends.Start < goal.Start || p.Machine.Config().Version < goal.Version {
			err = fault.New(fault.Timeout, "the replica of %s has not caught up with its leader; try again once it has", name)
		}
		return err == nil
	})
	return p, err
}

// await polls until done is true, ctx ends or limit passes, and returns done's last answer.
func await(ctx context.Context, limit time.Duration, done func() bool) bool {
	for giveUp := time.Now().Add(limit); !done(); {
		if !time.Now().Before(giveUp) || retry.Sleep(ctx, 5*time.Millisecond) != nil {
			return false
		}
	}
	return true
}

func (n *Node) surveyReplicas(ctx context.Context, req *replicaRequest) (*replicaReply, error) {
	return n.eachReplica(ctx, req, func(p LocalPartition, goal ReplicaGoal, result *replicaResult) (err error) {
		if req.Key != nil {
			result.Values, err = countValues(ctx, p.Machine.Log(), goal.Start, goal.High, *req.Key)
		}
		return err
	})
}

// countValues counts a key's values in [from, to), whether they were committed or not.
func countValues(ctx context.Context, log *segment.Log, from, to int64, key []byte) (n int64, err error) {
	var it batch.Iter
	defer it.Close()
	err = log.Scan(from, to, func(b batch.Batch) error {
		for it.Reset(b); !b.Control() && it.Next(); {
			if it.Offset >= from && it.Key != nil && it.Value != nil && bytes.Equal(it.Key, key) {
				n++
			}
		}
		if it.Err() != nil {
			return it.Err()
		}
		return context.Cause(ctx)
	})
	return n, err
}

func (n *Node) cleanReplicas(ctx context.Context, req *replicaRequest) (*replicaReply, error) {
	var cleaned []LocalPartition
	patienceLeft := blockerPatience
	reply, blocked := n.eachReplica(ctx, req, func(p LocalPartition, goal ReplicaGoal, result *replicaResult) error {
		if !p.Machine.Config().Settings.Compact {
			goal.Compact = 0
		}
		began := time.Now()
		await(ctx, patienceLeft, func() bool { return p.Machine.Ends().Stable >= goal.Compact })
		patienceLeft -= time.Since(began)

		target, ok := n.cleanerTarget(p)
		if !ok {
			return p.Replica.Status().Err
		}
		done, err := n.cleaner.Force(ctx, target, n.checkpointer(p.Shard))
		if err != nil {
			return n.Explain(p.Partition, fmt.Errorf("clean %s: %w", p.Partition, err))
		}
		cleaned = append(cleaned, p)
		result.BytesFreed, result.RecordsRemoved = done.BytesFreed, done.RecordsRemoved
		if done.Clean < goal.Compact {
			return blocker(p, target, done.Clean)
		}
		return nil
	})
	if err := n.wipe(ctx, cleaned); blocked == nil {
		return reply, err
	}
	return nil, blocked
}

// blocker explains why compaction stopped at an offset.
func blocker(p LocalPartition, target cleaner.Target, stopped int64) error {
	if stopped < target.Stable {
		return fault.New(fault.PolicyViolation, "%s cannot be compacted from offset %d on: those records are younger than min.compaction.lag.ms (%v); wait, or lower it",
			p.Partition, stopped, settings.Millis(target.Settings.MinCompactionLagMs))
	}
	who := "a transaction"
	oldest := partition.ProducerInfo{TxnFirstOffset: -1}
	for _, producer := range p.Machine.Producers() {
		if first := producer.TxnFirstOffset; first >= 0 && (oldest.TxnFirstOffset < 0 || first < oldest.TxnFirstOffset) {
			oldest, who = producer, fmt.Sprintf("a transaction of producer %d", producer.ID)
		}
	}
	return fault.New(fault.PolicyViolation, "%s cannot be compacted from offset %d on: %s is open there; wait, or end it with 'oncelog txn list' and 'oncelog txn abort'",
		p.Partition, stopped, who)
}

// wipe removes the copies that outlive cleaning: replaced segments, the journal's entries, and a backup's links.
func (n *Node) wipe(ctx context.Context, cleaned []LocalPartition) error {
	// Retention may drop more segments at any moment, so one round need not be the last.
	const rounds = 3
	for round := 0; len(cleaned) > 0; round++ {
		if round == rounds {
			return fault.New(fault.Storage, "the old segments of %s cannot be deleted; the server's log says why", cleaned[0].Partition)
		}
		var ids []shard.ID
		for _, p := range cleaned {
			ids = append(ids, p.Shard)
		}
		if err := n.driver.Checkpoint(ctx, ids...); err != nil {
			return n.Explain(cleaned[0].Partition, err)
		}
		cleaned = slices.DeleteFunc(cleaned, func(p LocalPartition) bool { return !p.Machine.Log().NeedsCheckpoint() })
	}
	if err := n.driver.Scrub(ctx); err != nil {
		return fmt.Errorf("overwrite the journal: %w", err)
	}
	if !await(ctx, blockerPatience, func() bool { return !n.backingUp.Load() }) {
		return fault.New(fault.PolicyViolation, "a backup is under way, and keeps the old segments until it ends; clean again then")
	}
	aside := filepath.Join(n.cfg.Dir, inspect.AsideDir)
	if exists, _ := vfs.Exists(n.cfg.FS, aside); exists {
		return fault.New(fault.PolicyViolation, "the topic is clean, but %s holds bytes that a repair set aside, which may include old values; move or delete it", aside)
	}
	return nil
}
