package cluster

import (
	"context"
	"errors"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// StepDown starts to hand a shard that this node leads to any voter that keeps up. It is for
// a damaged replica that cannot be rebuilt yet, so that readers and followers get a sound copy.
func (d *Driver) StepDown(id shard.ID) {
	d.mu.Lock()
	defer d.unlock()
	if r := d.replica(id); r != nil && r.leader != nil {
		r.handOver(nil)
	}
}

// checkParts keeps a snapshot from spreading this replica's damage, and then leaves the job to another.
func (r *replica) checkParts(ctx context.Context, dir string, m manifest) error {
	check, err := shard.CheckCopy(r.machine, dir, m.Saved.State)
	for i := 0; err == nil && i < len(m.Parts); i++ {
		err = check(ctx, m.Parts[i])
	}
	if errors.Is(err, fault.Damaged) && r.d.Rebuild(r.spec.ID, err) != nil {
		r.d.StepDown(r.spec.ID)
	}
	return err
}

// awaitsCopy reports whether a live node that is meant to vote is still getting its copy.
// The lead stays meanwhile, since the preferred leader may have stepped down for damage.
func (r *replica) awaitsCopy(plan *Plan) bool {
	for _, node := range plan.Voters {
		if m, has := r.config.on(node); has && r.d.alive(node) && (m.Learner || r.leader.follower(m.ID).copying) {
			return true
		}
	}
	return false
}
