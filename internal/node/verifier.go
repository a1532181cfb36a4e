package node

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/inspect"
)

const (
	verifierBurstBytes = 1 << 20
	// The first round starts at least this soon, so that a node that restarts often is checked too.
	verifierDelayMax = 10 * time.Minute
)

// verifier is the background check, which finds damage in files that nobody reads.
type verifier struct {
	mu      sync.Mutex
	stats   VerifierStats
	damaged map[shard.ID]int
}

// VerifierStats describe the background check.
type VerifierStats struct {
	Bytes int64
	// Damaged counts the damaged ranges that reads, or each shard's latest check, have found.
	Damaged int
	// Finished is when the last whole round ended, or zero.
	Finished time.Time
}

// VerifierStats describes the background check of this node's files.
func (n *Node) VerifierStats() VerifierStats {
	n.verifier.mu.Lock()
	stats := n.verifier.stats
	n.verifier.mu.Unlock()
	for _, r := range n.driver.Replicas() {
		stats.Damaged += max(n.verifier.found(r.Spec().ID), len(segmentDamage(r)))
	}
	return stats
}

// found returns how many damaged ranges the latest check of a shard found.
func (p *verifier) found(id shard.ID) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.damaged[id]
}

// startFileWork starts what looks after files that no request is about.
func (n *Node) startFileWork() {
	n.reporter("removing the links of an unfinished backup")(n.removeBackupLinks())
	n.workers.Go(n.watchDamage)
	interval := settings.Millis(n.cfg.Settings.VerifyIntervalMs)
	if interval == 0 {
		return
	}
	n.workers.Go(func() {
		report := n.reporter("the background check of files")
		for pause := min(interval, verifierDelayMax); retry.Sleep(n.life, pause) == nil; pause = interval {
			report(n.checkFiles(n.life))
		}
	})
}

// checker is a shard that has files.
type checker interface {
	Check(in *inspect.Inspector) error
}

// checkFiles reads every segment and run of IDs once. It starts at a random shard, since a
// restart forgets how far a round had come.
func (n *Node) checkFiles(ctx context.Context) error {
	throttle := rate.NewLimiter(rate.Limit(n.cfg.Settings.VerifyBytesPerSecond), verifierBurstBytes)
	pace := func(bytes int64) (err error) {
		for ; bytes > 0 && err == nil; bytes -= verifierBurstBytes {
			err = throttle.WaitN(ctx, int(min(bytes, verifierBurstBytes)))
		}
		return err
	}
	all := n.driver.Replicas()
	first := rand.IntN(len(all) + 1)
	var failure error
	for _, r := range slices.Concat(all[first:], all[:first]) {
		machine, ok := r.Machine().(checker)
		if !ok {
			continue
		}
		in := &inspect.Inspector{Pace: pace}
		if err := machine.Check(in); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if failure == nil && !errors.Is(err, fault.Closed) {
			failure = err
		}
		n.reportDamage(r.Spec().ID, in)
		n.verifier.note(r.Spec().ID, in)
	}
	n.verifier.mu.Lock()
	defer n.verifier.mu.Unlock()
	n.verifier.stats.Finished = n.now()
	return failure
}

// reportDamage logs the findings. If the replica is being replaced it also clears them.
func (n *Node) reportDamage(id shard.ID, in *inspect.Inspector) {
	findings := in.Findings
	if len(findings) == 0 {
		return
	}
	message := damagedLog
	cause := &fault.CorruptionError{Path: findings[0].Path, Pos: findings[0].Pos, Err: errors.New(findings[0].Problem)}
	if n.driver.Rebuild(id, cause) == nil {
		message, in.Findings = rebuildingLog, nil
	}
	for _, f := range findings {
		n.log.Error(message, "file", f.Path, "position", f.Pos, "problem", f.Problem, "unreadable", f.Loss)
	}
}

func (p *verifier) note(id shard.ID, in *inspect.Inspector) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.Bytes += in.Bytes
	if p.damaged == nil {
		p.damaged = map[shard.ID]int{}
	}
	if p.damaged[id] = len(in.Findings); len(in.Findings) == 0 {
		delete(p.damaged, id)
	}
}
