package claim

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// State is the replicated state of one partition's claims. The zero value is empty.
// The partition changes it in Apply, and its leader reads it meanwhile.
type State struct {
	mu sync.Mutex

	// As a home: see home.go.
	claims   map[Attempt]*held
	holders  holders
	verdicts []idstore.Verdict // working memory

	// As the partition that records go to: see outcomes.go.
	outcomes map[uint64]*outcome // by the attempt's number
	inTxn    map[int64][]*outcome
	decided  []outcome // since the last Flush
}

// Saved is a State in a checkpoint.
type Saved struct {
	Claims   []held    `cbor:"1,keyasint,omitempty"`
	Outcomes []outcome `cbor:"2,keyasint,omitempty"`
}

// Save returns a copy that shares only what is never changed in place, or nil if there is nothing to save.
func (s *State) Save() *Saved {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.claims) == 0 && len(s.outcomes) == 0 {
		return nil
	}
	saved := new(Saved)
	for _, h := range s.claims {
		saved.Claims = append(saved.Claims, *h)
	}
	slices.SortFunc(saved.Claims, func(a, b held) int {
		return cmp.Or(cmp.Compare(a.Attempt.Partition, b.Attempt.Partition), cmp.Compare(a.Attempt.Number, b.Attempt.Number))
	})
	for _, number := range slices.Sorted(maps.Keys(s.outcomes)) {
		saved.Outcomes = append(saved.Outcomes, *s.outcomes[number])
	}
	return saved
}

// Check returns an error if Load could not use what a checkpoint holds.
func (saved *Saved) Check() error {
	if saved != nil && slices.ContainsFunc(saved.Claims, func(h held) bool { return len(h.Prints)%idstore.FingerprintBytes != 0 }) {
		return fault.New(fault.Damaged, "a claim holds part of a fingerprint")
	}
	return nil
}

// Load replaces the state. saved may be nil.
func (s *State) Load(saved *Saved) {
	s.Clear()
	s.mu.Lock()
	defer s.mu.Unlock()
	if saved == nil {
		return
	}
	for _, h := range saved.Claims {
		s.hold(&h)
	}
	for _, o := range saved.Outcomes {
		s.keep(&o)
	}
}

// Clear drops every claim and outcome, for a topic that has stopped deduplicating.
func (s *State) Clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims, s.holders, s.outcomes, s.inTxn, s.decided = nil, holders{}, nil, nil, nil
}

// Stats describes a State.
type Stats struct {
	// Claims and IDs count what the partition holds as a home.
	Claims int `cbor:"1,keyasint,omitempty"`
	IDs    int `cbor:"2,keyasint,omitempty"`
	// Outcomes counts its own attempts that some home has yet to confirm.
	Outcomes int `cbor:"3,keyasint,omitempty"`
	// OldestKey is the oldest key that a claim was made under, or zero.
	OldestKey idstore.Generation `cbor:"5,keyasint,omitempty"`
}

// Stats returns the present figures.
func (s *State) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := Stats{Claims: len(s.claims), IDs: s.holders.count, Outcomes: len(s.outcomes)}
	for _, h := range s.claims {
		st.OldestKey = idstore.Earlier(st.OldestKey, h.Key)
	}
	return st
}

// claimedBefore lists the claims that a home granted before a time.
func (s *State) claimedBefore(home shard.ID, t shard.Time) (old []Ref, total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.claims {
		if h.Granted < t {
			old = append(old, h.ref(home))
		}
	}
	return old, len(s.claims)
}
