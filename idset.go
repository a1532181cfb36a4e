package oncelog

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/idset"
)

// ErrIDSetNotFound means that an ID set does not exist, or has been deleted.
var ErrIDSetNotFound error = fault.UnknownIDSet

// IDSet remembers which pieces of work are under way and which are done, so that work
// outside the log is not repeated: lock its ID, do it, then commit the ID or roll it back.
//
// An owner is any text that names one attempt, such as a random UUID. A call takes up to
// 100,000 IDs of up to 1 KiB each, and what it reports is durable. Calls may run concurrently,
// and are linearizable for each ID. See docs/deduplication.md for what is promised.
type IDSet interface {
	// Lock locks each open ID until the set's lock timeout, and renews those that owner
	// already holds. Do the work of those whose status is [IDLocked].
	Lock(ctx context.Context, owner string, ids ...string) (IDResult, error)
	// LockFor is Lock with a timeout of its own.
	LockFor(ctx context.Context, owner string, timeout time.Duration, ids ...string) (IDResult, error)
	// Commit records each ID as done, for the set's window, whoever holds its lock.
	Commit(ctx context.Context, owner string, ids ...string) (IDResult, error)
	// Rollback releases the locks that owner holds.
	Rollback(ctx context.Context, owner string, ids ...string) (IDResult, error)
	// Check changes nothing. owner may be empty; its own locks are [IDLocked], and others' [IDBusy].
	Check(ctx context.Context, owner string, ids ...string) (IDResult, error)
	// Forget makes each ID open again, unless another owner holds its lock. owner may be empty.
	Forget(ctx context.Context, owner string, ids ...string) (IDResult, error)
}

// IDStatus is the state that a call left an ID in. The numbers are those of the HTTP API.
type IDStatus uint8

// The statuses.
const (
	// IDError means that the ID's shard did not answer, or is at its limit of locks. Try again.
	IDError IDStatus = iota
	// IDOpen means that the ID is neither locked nor committed.
	IDOpen
	// IDLocked means that the caller holds the ID's lock.
	IDLocked
	// IDBusy means that another owner holds the ID's lock.
	IDBusy
	// IDExists means that the ID has been committed.
	IDExists
)

func (s IDStatus) String() string { return idset.Status(s).String() }

// IDResult answers a call on an [IDSet].
type IDResult struct {
	// Status has one entry for each ID, in order.
	Status []IDStatus
	// Retaken lists the indexes that Lock took after an earlier lock had timed out,
	// within the last 24 hours. Their work may have been done already. Renewals list them again.
	Retaken []int
	// Unlocked lists the indexes that Commit recorded without holding their lock.
	// Their work may have been done twice.
	Unlocked []int
}

// IDSetOptions are an ID set's settings. A zero field is the default for a new set,
// and no change to one that exists.
type IDSetOptions struct {
	// Window is how long a committed ID is remembered. The default is 30 days.
	// Each ID takes about 22 bytes of disk and 2 of memory meanwhile.
	Window time.Duration
	// LockTimeout is how long a lock lasts unless it is renewed. The default is 30 s.
	LockTimeout time.Duration
	// Shards is how many parts the set is spread over, from 1 to 64. It cannot
	// change. The default is one for each node, up to 8.
	Shards int
}

// IDSet returns the ID set of a name, creating it with the default options if need be.
func (s *Store) IDSet(ctx context.Context, name string) (IDSet, error) {
	return s.EnsureIDSet(ctx, name, IDSetOptions{})
}

// EnsureIDSet returns the ID set of a name, creating or altering it to match opts.
func (s *Store) EnsureIDSet(ctx context.Context, name string, opts IDSetOptions) (IDSet, error) {
	if err := s.backend.EnsureIDSet(ctx, name, backend.IDSetOptions(opts)); err != nil {
		return nil, err
	}
	return namedIDSet{s.backend, name}, nil
}

// DeleteIDSet forgets an ID set, with all its IDs and locks.
func (s *Store) DeleteIDSet(ctx context.Context, name string) error {
	return s.backend.DeleteIDSet(ctx, name)
}

// namedIDSet implements IDSet.
type namedIDSet struct {
	backend backend.Store
	name    string
}

func (s namedIDSet) Lock(ctx context.Context, owner string, ids ...string) (IDResult, error) {
	return s.LockFor(ctx, owner, 0, ids...)
}

func (s namedIDSet) LockFor(ctx context.Context, owner string, timeout time.Duration, ids ...string) (IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Lock, Owner: owner, Timeout: timeout, IDs: ids})
}

func (s namedIDSet) Commit(ctx context.Context, owner string, ids ...string) (IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Commit, Owner: owner, IDs: ids})
}

func (s namedIDSet) Rollback(ctx context.Context, owner string, ids ...string) (IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Rollback, Owner: owner, IDs: ids})
}

func (s namedIDSet) Check(ctx context.Context, owner string, ids ...string) (IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Check, Owner: owner, IDs: ids})
}

func (s namedIDSet) Forget(ctx context.Context, owner string, ids ...string) (IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Forget, Owner: owner, IDs: ids})
}

func (s namedIDSet) call(ctx context.Context, call *idset.Call) (IDResult, error) {
	reply, err := s.backend.CallIDs(ctx, s.name, call)
	if err != nil {
		return IDResult{}, err
	}
	result := IDResult{Status: idset.Convert[IDStatus](reply.Statuses)}
	if call.Op == idset.Lock {
		result.Retaken = reply.Flagged
	} else {
		result.Unlocked = reply.Flagged
	}
	return result, nil
}
