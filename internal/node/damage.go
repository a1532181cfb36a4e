package node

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

// watchDamage acts on the damage that reads of segments meet.
func (n *Node) watchDamage() {
	var retry <-chan time.Time
	var seen map[error]time.Time // when its replica last stepped down
	for {
		select {
		case <-n.segments.Damaged():
		case <-retry:
		case <-n.life.Done():
			return
		}
		if seen, retry = n.mendDamage(seen), nil; len(seen) > 0 {
			retry = time.After(damageRetryEvery)
		}
	}
}

// mendDamage logs new damage, and has each damaged replica replaced as soon as the others can
// do without it. It returns the damage that is left.
func (n *Node) mendDamage(seen map[error]time.Time) map[error]time.Time {
	left := map[error]time.Time{}
	for _, r := range n.driver.Replicas() {
		for _, damage := range segmentDamage(r) {
			steppedDown, logged := seen[damage]
			message := damagedLog
			switch {
			case !n.Clustered():
			case n.driver.Rebuild(r.Spec().ID, damage) == nil:
				message = rebuildingLog
			case time.Since(steppedDown) >= stepDownEvery:
				steppedDown = time.Now()
				n.driver.StepDown(r.Spec().ID)
			}
			if left[damage] = steppedDown; !logged {
				n.log.Error(message, "error", damage)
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

// checkCut keeps a backup from succeeding with files that could not be read after a restore.
func (n *Node) checkCut(ctx context.Context, linkDir string, cut *engine.Cut) error {
	for _, s := range cut.Shards {
		spec := s.Saved.Spec
		r := n.driver.Replica(spec.ID)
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
func (n *Node) checkJournalExists() error {
	path := filepath.Join(n.cfg.Dir, journal.DirName)
	if names, _ := n.cfg.FS.List(path); len(names) > 0 {
		return nil
	}
	for _, name := range []string{"topics", "ids"} {
		if exists, err := vfs.Exists(n.cfg.FS, filepath.Join(n.cfg.Dir, name)); err != nil {
			return err
		} else if exists {
			return &fault.CorruptionError{Path: path, Err: errors.New("the directory is missing or empty")}
		}
	}
	return nil
}

// adviseOnOpen adds the way on to damage that keeps a directory from opening.
func (n *Node) adviseOnOpen(err error) error {
	switch {
	case !errors.Is(err, fault.Damaged):
		return err
	case n.Clustered():
		return fmt.Errorf("%w. This node may have forgotten votes and writes, so it stays out of its cluster. Put the file back, or move %s "+
			"away and start the node with the same --node-id, and --cluster or --join: it is then rebuilt from its peers", err, n.cfg.Dir)
	}
	return fmt.Errorf("%w. Put the file back, restore a backup, or run 'oncelog verify --data %s' to see what a repair would lose", err, n.cfg.Dir)
}

// RepairAdvice says what an operator does about a damaged replica.
func (n *Node) RepairAdvice() string {
	if n.Clustered() {
		return "the replica is replaced once a majority is in sync without it; if there is no other, " + repairAdvice
	}
	return repairAdvice
}

// DamageProblems returns a sentence for each damaged replica on this node, of the topics that shown accepts.
func (n *Node) DamageProblems(shown func(topic string) bool) (problems []string) {
	for _, r := range n.driver.Replicas() {
		spec := r.Spec()
		if spec.Kind == shard.KindPartition && !shown(spec.Name) {
			continue
		}
		if damage := segmentDamage(r); len(damage) > 0 {
			problems = append(problems, fmt.Sprintf("on node %d, %v; %s", n.NodeID(), damage[0], n.RepairAdvice()))
		} else if n.verifier.found(spec.ID) > 0 {
			problems = append(problems, fmt.Sprintf("on node %d, the last background check found damage in shard %d, which the log names; %s", n.NodeID(), spec.ID, n.RepairAdvice()))
		}
	}
	return problems
}
