package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
)

// forcedStep puts a forced group's generation and term beyond any that the lost members reached.
const forcedStep = 1 << 16

// Recovered is a shard that has lost its majority.
type Recovered struct {
	Spec   shard.Spec
	Voters []shard.NodeID // before the recovery
	// Keeper is the survivor that becomes the only voter. If it is another node, Recover must
	// run there too, and this node's copy will be replaced with that one.
	Keeper shard.NodeID
	// Committed is the last entry that this node knows to be committed, and Last the last
	// that it has. Those between may never have been acknowledged, and are kept.
	// Acknowledged entries after the keeper's Last are lost.
	Committed, Last uint64
	Err             error // why this node's copy is of no use, if it is not
}

// Recover forces each shard in a stopped member's directory to go on without the lost nodes,
// if they were its majority. With none named, every other node is lost. Run it with the same
// list on every survivor. The lost nodes must never return with their data.
func Recover(cfg Config, lost []shard.NodeID, dryRun bool) (recovered []Recovered, err error) {
	cfg.Listener = nil
	if cfg, err = cfg.withDefaults(); err != nil {
		return nil, err
	}
	if _, err := readDiskFile(cfg.FS, cfg.Dir); err != nil {
		return nil, errors.Join(errors.New("the directory is not that of a cluster's member"), err)
	}
	d, err := load(cfg)
	if err != nil {
		return nil, err
	}
	survives := func(m member) bool {
		return m.ID.node() == cfg.NodeID || len(lost) > 0 && !slices.Contains(lost, m.ID.node())
	}
	var forced []shard.ID
	for _, r := range d.replicas.Load().sorted {
		report, ok := r.assess(survives)
		if !ok {
			continue
		}
		if recovered = append(recovered, report); !dryRun && report.Keeper == cfg.NodeID && report.Err == nil {
			r.force()
			forced = append(forced, r.spec.ID)
		}
	}
	if len(forced) > 0 {
		err = d.Checkpoint(context.Background(), forced...)
	}
	return recovered, errors.Join(err, d.Close())
}

func (r *replica) assess(survives func(member) bool) (report Recovered, needed bool) {
	report = Recovered{Spec: r.spec, Committed: r.hard.commit, Last: r.log.last(), Err: r.failure()}
	var survivors []member
	left := 0
	for _, m := range r.roster.Members {
		if !m.Learner {
			report.Voters = append(report.Voters, m.ID.node())
		}
		if survives(m) {
			survivors, left = append(survivors, m), left+int(bit(!m.Learner))
		}
	}
	if left > len(report.Voters)/2 || !r.roster.has(r.id) {
		return report, false
	}
	slices.Sort(report.Voters)
	report.Keeper = slices.MinFunc(survivors, func(a, b member) int {
		return cmp.Or(cmp.Compare(bit(a.Learner), bit(b.Learner)), cmp.Compare(a.ID.node(), b.ID.node()))
	}).ID.node()
	return report, true
}

func (r *replica) force() {
	r.applyMu.Lock()
	defer r.applyMu.Unlock()
	r.d.mu.Lock()
	defer r.d.mu.Unlock()
	r.roster = roster{Members: []member{{ID: r.id, Disk: r.d.diskID}}, Generation: r.roster.Generation + forcedStep}
	r.applier.roster, r.hard.term, r.hard.vote = r.roster, r.hard.term+forcedStep, 0
}
