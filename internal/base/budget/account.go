package budget

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// FreeBytes is what an account may hold uncounted, so that a small reply never waits.
	FreeBytes = 16 << 10
	// turn is how long a hold that could be given up may be kept while others wait.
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

// Close frees the holds that are left, which must not be used again.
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

// HoldFor returns an empty hold on the account of ctx. Without an account, everything fits.
func HoldFor(ctx context.Context) Hold {
	a, _ := ctx.Value(accountKey{}).(*Account)
	return a.Hold()
}

// Hold returns an empty hold.
func (a *Account) Hold() Hold { return Hold{account: a} }

// Hold is the memory for one reply. It is for one goroutine at a time.
type Hold struct {
	account *Account
	bytes   int64
	free    bool // it has the account's FreeBytes
	since   time.Time
}

// Fit grows the hold to n bytes, or to the whole budget if that is less, unless it would have to wait.
func (h *Hold) Fit(n int) bool {
	a := h.account
	if a == nil {
		return true
	}
	more := min(int64(n), a.budget.bytesMax) - h.bytes
	switch {
	case more <= 0:
	case n <= FreeBytes && (h.free || a.freeInUse.CompareAndSwap(false, true)):
		h.free = true
	case a.budget.sem.TryAcquire(more):
		a.budget.used.Add(more)
		h.add(more)
	default:
		return false
	}
	return true
}

// Await empties the hold, and waits its turn for n bytes. Drop what it stood for first.
func (h *Hold) Await(ctx context.Context, n int) error {
	h.Release()
	a := h.account
	if a.budget.takeFor(ctx, a.address, n) != nil {
		return context.Cause(ctx)
	}
	h.add(min(int64(n), a.budget.bytesMax))
	return nil
}

func (h *Hold) add(n int64) {
	if h.bytes == 0 {
		h.since = time.Now()
	}
	h.bytes += n
	h.account.held.Add(n)
}

// Overstays reports whether the hold has had its turn, and others wait.
func (h *Hold) Overstays() bool {
	return h.bytes > 0 && h.account.budget.Contended() && time.Since(h.since) > turn
}

// Release empties the hold.
func (h *Hold) Release() {
	if h.free {
		h.account.freeInUse.Store(false)
	}
	if h.bytes > 0 {
		h.account.held.Add(-h.bytes)
		h.account.budget.Give(int(h.bytes))
	}
	h.bytes, h.free = 0, false
}
