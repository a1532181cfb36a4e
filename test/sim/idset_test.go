package sim

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/oncelog/oncelog/internal/machine/idset"
)

const idSet = "ids"

type idCall struct {
	op        idset.Op
	id, owner string
}

// An ID's state is one of these, or the owner of its lock.
const (
	idOpen      = ""
	idCommitted = "committed"
)

// stepID is the table of statuses in docs/ids.md.
func stepID(state string, c idCall) (string, idset.Status) {
	switch {
	case c.op == idset.Commit:
		return idCommitted, idset.Exists
	case state == idCommitted && c.op == idset.Forget:
		return idOpen, idset.Open
	case state == idCommitted:
		return state, idset.Exists
	case state != idOpen && state != c.owner:
		return state, idset.Busy
	case c.op == idset.Lock || c.op == idset.Check && state == c.owner:
		return c.owner, idset.Locked
	}
	return idOpen, idset.Open
}

// A call that failed has no end, so it may take effect at any time, or after all the others.
var idModel = porcupine.Model{
	Init: func() any { return idOpen },
	Step: func(state, input, output any) (bool, any) {
		next, status := stepID(state.(string), input.(idCall))
		return output == status || output == idset.Failed, next
	},
}

func (c call) useID() error {
	ops := []idset.Op{idset.Lock, idset.Lock, idset.Lock, idset.Commit, idset.Rollback, idset.Check, idset.Forget}
	in := idCall{ops[c.random.IntN(len(ops))], c.recent(time.Second, 2), fmt.Sprint("owner", c.client)}
	op := porcupine.Operation{ClientId: c.client, Input: in, Output: idset.Failed, Call: int64(time.Since(c.began)), Return: math.MaxInt64}
	reply, err := c.CallIDs(c.ctx, idSet, &idset.Call{Op: in.op, IDs: []string{in.id}, Owner: in.owner})
	if err == nil && reply.Statuses[0] != idset.Failed {
		op.Output, op.Return = reply.Statuses[0], int64(time.Since(c.began))
		c.count("ID verdicts", 1)
	}
	c.locked(func() { c.idCalls = append(c.idCalls, op) })
	return err
}

func (h *history) checkIDSet() {
	byID := map[string][]porcupine.Operation{}
	for _, op := range h.idCalls {
		id := op.Input.(idCall).id
		byID[id] = append(byID[id], op)
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		if porcupine.CheckOperations(idModel, byID[id]) {
			continue
		}
		h.t.Errorf("the calls on %s are not linearizable:", id)
		for _, op := range byID[id] {
			h.t.Logf("  %v to %v: %v gave %v", time.Duration(op.Call), time.Duration(op.Return), op.Input, op.Output)
		}
	}
}
