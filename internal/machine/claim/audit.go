package claim

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// What a partition needs of claims to look up IDs, and to forget them.

// Refs lists every claim that a home holds.
func (s *State) Refs(home shard.ID) []Ref {
	refs, _ := s.claimedBefore(home, math.MaxInt64)
	return refs
}

// EachHeld visits every fingerprint that a claim holds. visit must not call s.
func (s *State) EachHeld(visit func(idstore.Fingerprint)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.claims {
		for i := range h.prints().Len() {
			visit(h.prints().At(i, 0))
		}
	}
}

// HeldInTxn reports whether ID i is stored in a transaction that is open, as far as the home has heard.
func (s *State) HeldInTxn(prints idstore.Prints, i int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.holders.of(prints, i)
	return h != nil && h.Txn != Txn{}
}

// Release takes fingerprints, given one after another, out of the claims that hold them.
func (s *State) Release(fingerprints []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	prints := idstore.Prints{Width: 1, Data: fingerprints}
	released, touched := map[idstore.Fingerprint]bool{}, map[*held]bool{}
	for i := range prints.Len() {
		if h := s.holders.of(prints, i); h != nil {
			released[prints.At(i, 0)], touched[h] = true, true
		}
	}
	for h := range touched {
		var kept []byte // A checkpoint may share the old list.
		for id := range slices.Chunk(h.Prints, idstore.FingerprintBytes) {
			if !released[idstore.ReadFingerprint(id)] {
				kept = append(kept, id...)
			}
		}
		s.holders.remove(h)
		h.Prints = kept
		s.holders.add(h)
	}
}

// Settle is Resolve that waits for the appends that are under way. Once it returns, each
// of the claims has ended or is known to be in an open transaction.
func (c *Claimer) Settle(ctx context.Context, home shard.ID, refs []Ref) error {
	for some := range slices.Chunk(refs, messageVerdictsMax) {
		for backoff := (retry.Backoff{Min: time.Millisecond, Max: 200 * time.Millisecond}); ; {
			var err error
			if some, err = c.settleOnce(ctx, home, some); err != nil {
				return err
			}
			if len(some) == 0 {
				break
			}
			if err := backoff.Wait(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// settleOnce returns the claims whose appends are still under way.
func (c *Claimer) settleOnce(ctx context.Context, home shard.ID, refs []Ref) (pending []Ref, _ error) {
	byPartition := map[shard.ID][]Ref{}
	for _, ref := range refs {
		byPartition[ref.Attempt.Partition] = append(byPartition[ref.Attempt.Partition], ref)
	}
	var req Request
	for _, refs := range byPartition {
		verdicts, err := c.ask(ctx, refs, nil, Attempt{})
		if errors.Is(err, fault.UnknownShard) { // A recovery went back to before that partition was added.
			for _, ref := range refs {
				verdicts = append(verdicts, Verdict{Ref: ref, Fate: Void})
			}
		} else if err != nil {
			return nil, err
		}
		for _, v := range verdicts {
			if v.Fate == Pending {
				pending = append(pending, v.Ref)
			} else {
				req.Verdicts = append(req.Verdicts, v)
			}
		}
	}
	if len(req.Verdicts) == 0 {
		return pending, nil
	}
	_, err := Claim.Call(ctx, c.opts.Router, home, &req)
	return pending, err
}
