package broker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

const (
	damageRetryEvery = time.Second
	// stepDownEvery spaces the handovers of a damaged replica that is given the lead again.
	stepDownEvery = 10 * time.Second

	repairAdvice  = "restore a backup, or stop the node and run 'oncelog verify --repair'"
	damagedLog    = "a file is damaged; " + repairAdvice
	rebuildingLog = "a file is damaged, so its shard is being copied again from another replica"
)

// rebuilder is a driver that can replace a replica with a copy of its leader's.
type rebuilder interface {
	Rebuild(id shard.ID, cause error) error
	StepDown(id shard.ID)
}

// watchDamage acts on the damage that reads of segments meet.
func (b *Broker) watchDamage() {
	var retry <-chan time.Time
	var seen map[error]time.Time // when its replica last stepped down
	for {
		select {
		case <-b.segments.Damaged():
		case <-retry:
		case <-b.life.Done():
			return
		}
		if seen, retry = b.mendDamage(seen), nil; len(seen) > 0 {
			retry = time.After(damageRetryEvery)
		}
	}
}

// mendDamage logs new damage, and has each damaged replica replaced as soon as the others can
// do without it. It returns the damage that is left.
func (b *Broker) mendDamage(seen map[error]time.Time) map[error]time.Time {
	left := map[error]time.Time{}
	driver, clustered := b.driver.(rebuilder)
	for _, r := range b.driver.Replicas() {
		for _, damage := range segmentDamage(r) {
			steppedDown, logged := seen[damage]
			message := damagedLog
			switch {
			case !clustered:
			case driver.Rebuild(r.Spec().ID, damage) == nil:
				message = rebuildingLog
			case time.Since(steppedDown) >= stepDownEvery:
				steppedDown = time.Now()
				driver.StepDown(r.Spec().ID)
			}
			if left[damage] = steppedDown; !logged {
				b.log.Error(message, "error", damage)
			}
		}
	}
	return left
}

// segmentDamage returns the damage that has been met in a replica's segments, if it has any.
func segmentDamage(r shard.Replica) []error {
	if p, _ := r.Machine().(*partition.Partition); p != nil {
		return p.Log().Damage()
	}
	return nil
}

// summarizeDamage names the damage on this node, and that of the other nodes' leaders.
func (b *Broker) summarizeDamage(ctx context.Context, s *Status, answers []described) {
	advice := repairAdvice
	if b.Clustered() {
		advice = "the replica is replaced once a majority is in sync without it; if there is no other, " + advice
	}
	for _, r := range b.driver.Replicas() {
		spec := r.Spec()
		if spec.Kind == shard.KindPartition && b.Authorize(ctx, acl.Describe, acl.Topic(spec.Name)) != nil {
			continue
		}
		if damage := segmentDamage(r); len(damage) > 0 {
			s.problemf("on node %d, %v; %s", b.NodeID(), damage[0], advice)
		} else if b.patrol.found(spec.ID) > 0 {
			s.problemf("on node %d, the last background check found damage in shard %d, which the log names; %s", b.NodeID(), spec.ID, advice)
		}
	}
	for _, d := range answers {
		if leader := b.driver.Leader(d.p.Shard).Node; d.err == nil && d.Description != nil && d.Damage != "" && leader != b.NodeID() {
			s.problemf("on node %d, %s; %s", leader, d.Damage, advice)
		}
	}
}

// checkCut keeps a backup from succeeding with files that could not be read after a restore.
func (b *Broker) checkCut(ctx context.Context, linkDir string, cut *engine.Cut) error {
	for _, s := range cut.Shards {
		spec := s.Saved.Spec
		r := b.driver.Replica(spec.ID)
		if r == nil {
			continue // It has been deleted since, which must not fail the backup.
		}
		check, err := shard.CheckCopy(r.Machine(), spec.Path(linkDir), s.Saved.State)
		for i := 0; err == nil && i < len(s.Files); i++ {
			err = check(ctx, shard.Part{Name: s.Files[i].Name, Size: s.Files[i].Size})
		}
		if err != nil {
			return fmt.Errorf("back up %s: %w", spec, err)
		}
	}
	return nil
}

// checkJournalExists refuses a directory that has records or IDs and has lost its journal.
func (b *Broker) checkJournalExists() error {
	path := filepath.Join(b.cfg.Dir, journal.DirName)
	if names, _ := b.cfg.FS.List(path); len(names) > 0 {
		return nil
	}
	for _, name := range []string{"topics", "ids"} {
		if exists, err := vfs.Exists(b.cfg.FS, filepath.Join(b.cfg.Dir, name)); err != nil {
			return err
		} else if exists {
			return &fault.CorruptionError{Path: path, Err: errors.New("the directory is missing or empty")}
		}
	}
	return nil
}

// adviseOnOpen adds the way on to damage that keeps a directory from opening.
func (b *Broker) adviseOnOpen(err error) error {
	switch {
	case !errors.Is(err, fault.Damaged):
		return err
	case b.Clustered():
		return fmt.Errorf("%w. This node may have forgotten votes and writes, so it stays out of its cluster. Put the file back, or move %s "+
			"away and start the node with the same --node-id, and --cluster or --join: it is then rebuilt from its peers", err, b.cfg.Dir)
	}
	return fmt.Errorf("%w. Put the file back, restore a backup, or run 'oncelog verify --data %s' to see what a repair would lose", err, b.cfg.Dir)
}
