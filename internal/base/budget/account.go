package budget

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// FreeBytes is what an account may hold uncounted, so that a small reply never waits.
	FreeBytes = 16 << 10
	// turn is how long a reservation that could be given up may be kept while others wait.
	turn = time.Second
)

// Account is what the replies of one connection or stream hold of a budget.
type Account struct {
	budget    *Budget
	address   string
	held      atomic.Int64
	freeInUse atomic.Bool
}

// Account opens an account for a client at an IP address.
func (b *Budget) Account(address string) *Account { return &Account{budget: b, address: address} }

// Holds reports whether the account holds any of its budget.
func (a *Account) Holds() bool { return a.held.Load() > 0 }

// InTheWay reports whether the account holds memory that others wait for.
func (a *Account) InTheWay() bool { return a.Holds() && a.budget.Contended() }

// Close frees the reservations that are left, which must not be used again.
func (a *Account) Close() {
	if held := a.held.Swap(0); held > 0 {
		a.budget.Give(int(held))
	}
}

type accountKey struct{}

// WithAccount returns a context whose reads are charged to a.
func WithAccount(ctx context.Context, a *Account) context.Context {
	return context.WithValue(ctx, accountKey{}, a)
}

// Counts reports whether ctx has an account, and so whether a reply needs measuring.
func Counts(ctx context.Context) bool { return ctx.Value(accountKey{}) != nil }

// ReservationFor returns an empty reservation on the account of ctx. Without an account, everything fits.
func ReservationFor(ctx context.Context) Reservation { return AccountOf(ctx).Reservation() }

// AccountOf returns the account of ctx, or nil.
func AccountOf(ctx context.Context) *Account {
	a, _ := ctx.Value(accountKey{}).(*Account)
	return a
}

// Reservation returns an empty reservation.
func (a *Account) Reservation() Reservation { return Reservation{account: a} }

// Reservation is the memory for one reply. It is for one goroutine at a time.
type Reservation struct {
	account *Account
	bytes   int64
	free    bool // it has the account's FreeBytes
	since   time.Time
}

// Fit grows the reservation to n bytes, or to the whole budget if that is less, unless it would have to wait.
func (r *Reservation) Fit(n int) bool {
	a := r.account
	if a == nil {
		return true
	}
	more := min(int64(n), a.budget.bytesMax) - r.bytes
	switch {
	case more <= 0:
	case n <= FreeBytes && (r.free || a.freeInUse.CompareAndSwap(false, true)):
		r.free = true
	case a.budget.sem.TryAcquire(more):
		a.budget.used.Add(more)
		r.add(more)
	default:
		return false
	}
	return true
}

// Await empties the reservation, and waits its turn for n bytes. Drop what it stood for first.
func (r *Reservation) Await(ctx context.Context, n int) error {
	r.Release()
	a := r.account
	if a.budget.takeFor(ctx, a.address, n) != nil {
		return context.Cause(ctx)
	}
	r.add(min(int64(n), a.budget.bytesMax))
	return nil
}

func (r *Reservation) add(n int64) {
	if r.bytes == 0 {
		r.since = time.Now()
	}
	r.bytes += n
	r.account.held.Add(n)
}

// Overstays reports whether the reservation has had its turn, and others wait.
func (r *Reservation) Overstays() bool {
	return r.bytes > 0 && r.account.budget.Contended() && time.Since(r.since) > turn
}

// Release empties the reservation.
func (r *Reservation) Release() {
	if r.free {
		r.account.freeInUse.Store(false)
	}
	if r.bytes > 0 {
		r.account.held.Add(-r.bytes)
		r.account.budget.Give(int(r.bytes))
	}
	r.bytes, r.free = 0, false
}
