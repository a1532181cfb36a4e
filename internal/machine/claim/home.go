package claim

import (
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

const (
	// HeldIDsMax is how many IDs a home may hold for claims. Further ones wait.
	HeldIDsMax = 4 << 20
	// TxnIDsMax is where it starts to refuse the claims of transactions, which keeps room for the others.
	TxnIDsMax = HeldIDsMax / 2
	// holdersMax is how many claims one answer names. The next try meets the rest.
	holdersMax = 256
)

// held is a claim at its home.
type held struct {
	Attempt Attempt            `cbor:"1,keyasint"`
	Index   uint64             `cbor:"2,keyasint"`
	Granted shard.Time         `cbor:"3,keyasint"`
	Key     idstore.Generation `cbor:"4,keyasint"`
	Prints  []byte             `cbor:"5,keyasint"`
	// Txn is set once the partition has said that the attempt is stored in that transaction.
	Txn Txn `cbor:"6,keyasint,omitzero"`
}

func (h *held) prints() idstore.Prints {
	return idstore.Prints{Generation: h.Key, Width: 1, Data: h.Prints}
}

func (h *held) ref(home shard.ID) Ref {
	return Ref{Attempt: h.Attempt, Ticket: Ticket{Home: home, Index: h.Index}}
}

// Home is what a partition lends to the claims that it is sent.
type Home struct {
	Shard shard.ID
	Since uint64 // of its Homes, or zero if it has none
	IDs   *idstore.Store
	// Paused says that IDs may not match the topic's records, until an audit has ended.
	Paused bool
	// Locker, if set, returns the open transaction that stored ID i without a claim, or the zero Txn.
	Locker func(prints idstore.Prints, i int) Txn
}

// ApplyClaim applies a Claim. An error is an I/O failure.
func (s *State) ApplyClaim(e *shard.Entry, req *Request, home Home) (*Reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range req.Verdicts {
		if err := s.settle(&req.Verdicts[i], home, e.Clock); err != nil {
			return nil, err
		}
	}
	reply := &Reply{Index: e.Index, Answers: make([]Answer, len(req.Wants))}
	for i := range req.Wants {
		w, a := &req.Wants[i], &reply.Answers[i]
		if home.Since == 0 || w.Since != home.Since || home.IDs.Admit(w.Prints) != nil {
			a.Status = Stale
			continue
		}
		if home.Paused {
			a.Status = Paused
			continue
		}
		if earlier := s.claims[w.Attempt]; earlier != nil { // The message was sent twice.
			*a = Answer{Status: Contested, Holders: []Ref{earlier.ref(home.Shard)}}
			continue
		}
		var err error
		if *a, err = s.judge(w, home, 0, true); err != nil {
			return nil, err
		}
		if a.Status == Clear {
			s.grant(e, w, a)
		}
	}
	if cap(s.verdicts) > idleSlotsMax {
		s.verdicts = nil
	}
	return reply, nil
}

// Look answers a Look, as if the IDs up to mark had expired.
func (s *State) Look(req *Request, home Home, mark shard.Time) (*Reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply := &Reply{Answers: make([]Answer, len(req.Wants))}
	for i := range req.Wants {
		w, a := &req.Wants[i], &reply.Answers[i]
		var err error
		if home.Since == 0 || w.Since != home.Since || home.IDs.CheckKeys(w.Prints) != nil {
			a.Status = Stale
		} else if home.Paused {
			a.Status = Paused
		} else if *a, err = s.judge(w, home, mark, false); err != nil {
			return nil, err
		}
	}
	return reply, nil
}

// judge finds a Want's duplicates, or what is in its way. It leaves a verdict for each ID in s.verdicts.
func (s *State) judge(w *Want, home Home, mark shard.Time, claiming bool) (a Answer, err error) {
	if s.verdicts, err = home.IDs.LookupAt(w.Prints, mark, s.verdicts); err != nil {
		return a, err
	}
	if a.Status = Clear; claiming {
		s.holders.touch(w.Prints)
	}
	for i := range s.verdicts {
		verdict := &s.verdicts[i]
		if *verdict == idstore.Unseen && home.Locker != nil {
			switch home.Locker(w.Prints, i) {
			case Txn{}:
			case w.Txn:
				*verdict = idstore.Repeat
			default:
				return Answer{Status: Locked}, nil
			}
		}
		if *verdict == idstore.Unseen && claiming {
			switch h := s.holders.of(w.Prints, i); {
			case h == nil:
			case h.Txn == w.Txn && w.Txn != Txn{}: // The first copy shares this one's fate.
				*verdict = idstore.Repeat
			case len(a.Holders) < holdersMax && !slices.Contains(a.Holders, h.ref(home.Shard)):
				a.Holders = append(a.Holders, h.ref(home.Shard))
			}
		}
		if *verdict != idstore.Unseen {
			a.Seen = append(a.Seen, int32(i))
		}
	}
	if len(a.Holders) > 0 {
		return Answer{Status: Contested, Holders: a.Holders}, nil
	}
	return a, nil
}

// grant holds the IDs that judge found unseen, if there are any and there is room.
func (s *State) grant(e *shard.Entry, w *Want, a *Answer) {
	count, limit := w.Prints.Len()-len(a.Seen), HeldIDsMax
	if w.Txn != (Txn{}) {
		limit = TxnIDsMax
	}
	switch {
	case count == 0:
		return
	case s.holders.count+count > limit:
		*a = Answer{Status: Full}
		return
	}
	h := &held{Attempt: w.Attempt, Index: e.Index, Granted: e.Clock, Key: w.Prints.Generation}
	if len(a.Seen) == 0 && w.Prints.Width == 1 {
		h.Prints = slices.Clone(w.Prints.Data)
	} else {
		h.Prints = make([]byte, 0, count*idstore.FingerprintBytes)
		for i, verdict := range s.verdicts {
			if verdict == idstore.Unseen {
				h.Prints = w.Prints.At(i, 0).Append(h.Prints)
			}
		}
	}
	s.hold(h)
	a.Status = Held
}

func (s *State) hold(h *held) {
	if s.claims == nil {
		s.claims = map[Attempt]*held{}
	}
	s.claims[h.Attempt] = h
	s.holders.add(h)
}

// settle acts on a verdict, unless its claim has ended already.
func (s *State) settle(v *Verdict, home Home, now shard.Time) error {
	h := s.claims[v.Ref.Attempt]
	if h == nil || h.ref(home.Shard) != v.Ref {
		return nil
	}
	switch v.Fate {
	case InTxn:
		h.Txn = v.Txn
		return nil
	case Stored:
		prints := h.prints()
		s.verdicts = append(s.verdicts[:0], make([]idstore.Verdict, prints.Len())...)
		if err := home.IDs.AddUnseen(prints, s.verdicts, now); err != nil {
			return err
		}
	case Void:
	default:
		return nil
	}
	s.holders.remove(h)
	delete(s.claims, h.Attempt)
	return nil
}

// Holders returns the claims that hold any of a list's IDs at a home.
func (s *State) Holders(home shard.ID, prints idstore.Prints) (refs []Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holders.count == 0 {
		return nil
	}
	listed := map[*held]bool{nil: true}
	for i := range prints.Len() {
		if h := s.holders.of(prints, i); !listed[h] {
			listed[h], refs = true, append(refs, h.ref(home))
		}
	}
	return refs
}
