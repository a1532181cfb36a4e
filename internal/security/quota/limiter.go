package quota

import (
	"cmp"
	"hash/maphash"
	"maps"
	"sync"
	"time"
)

const (
	// Burst is how much unused quota a client can save up.
	Burst = time.Second
	// BucketsMax is how many token buckets a node keeps, each of under 100 bytes. Once half are in
	// use, a user's further client IDs under a default share one. Once all are, newcomers share one for each kind.
	BucketsMax = 200_000

	// requestDebtMax keeps one long request, or a slip in a default, from locking an operator out.
	requestDebtMax = 10 * time.Second
	// byteDebtMax fits Kafka's throttle time.
	byteDebtMax = 24 * time.Hour
	// sweepPeriod is how often buckets that have filled up again are forgotten.
	sweepPeriod = 5 * time.Second
)

// Limiter is one node's token buckets. The zero value is ready, and its methods may run concurrently.
type Limiter struct {
	mu      sync.Mutex
	buckets map[uint64]bucket // by a keyed hash, so that long names take no memory
	seed    maphash.Seed
	began   time.Time
	swept   time.Duration // since began
	stats   Stats
}

// bucket is a token bucket that can go into debt. One that is full is the same as none.
type bucket struct {
	tokens, rate float64
	at           time.Duration
}

func (b bucket) tokensAt(now time.Duration) float64 { return b.tokens + b.rate*(now-b.at).Seconds() }

// owner says whose a bucket is.
type owner struct {
	kind             Kind
	user, clientID   string
	byClient, shared bool
}

// Client is a user and a client ID, with the quotas that applied when it was made. The zero Client has none.
type Client struct {
	limiter        *Limiter
	user, clientID string
	limits         [Kinds]limit
}

// Client returns a client under the quotas of t. An empty user is Anonymous.
func (l *Limiter) Client(t Table, user, clientID string) Client {
	if len(t) == 0 {
		return Client{}
	}
	user = cmp.Or(user, Anonymous)
	return Client{l, user, clientID, t.resolve(user, clientID)}
}

// Rate returns the client's quota of a kind, or zero.
func (c *Client) Rate(kind Kind) float64 { return c.limits[kind].rate }

// Outdated reports whether t gives the client other quotas than it has.
func (c *Client) Outdated(t Table) bool { return t.resolve(c.user, c.clientID) != c.limits }

// Owed returns how long the client must wait until what it has used is within its quota.
func (c *Client) Owed(kind Kind) time.Duration { return c.charge(kind, 0) }

// ChargeBytes counts produced or fetched bytes, and returns what Owed would.
func (c *Client) ChargeBytes(kind Kind, n int) time.Duration { return c.charge(kind, float64(n)) }

// ChargeTime counts request time, and returns what Owed would.
func (c *Client) ChargeTime(d time.Duration) time.Duration { return c.charge(Request, 100*d.Seconds()) }

func (c *Client) charge(kind Kind, amount float64) time.Duration {
	limit, l := c.limits[kind], c.limiter
	if limit.rate == 0 {
		return 0
	}
	of := owner{kind: kind, byClient: limit.byClient}
	if limit.byUser {
		of.user = c.user
	}
	if limit.byClient {
		of.clientID = c.clientID
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.sweep()
	if limit.anyClient && l.lacksRoom(of, BucketsMax/2) {
		of = owner{kind: kind, user: c.user, shared: true}
	}
	owed := l.take(of, limit.rate, amount, now)
	if limit.userRate != 0 {
		owed = max(owed, l.take(owner{kind: kind, user: c.user}, limit.userRate, amount, now))
	}
	if owed > 0 && amount > 0 {
		l.stats.Throttles[kind]++
		l.stats.ThrottledSeconds[kind] += owed.Seconds()
	}
	return owed
}

// sweep forgets the full buckets if that is due, and returns the time.
func (l *Limiter) sweep() time.Duration {
	if l.buckets == nil {
		l.buckets, l.seed, l.began = map[uint64]bucket{}, maphash.MakeSeed(), time.Now()
	}
	now := time.Since(l.began)
	if now-l.swept >= sweepPeriod {
		l.swept = now
		maps.DeleteFunc(l.buckets, func(_ uint64, b bucket) bool { return b.tokensAt(now) >= b.rate*Burst.Seconds() })
	}
	return now
}

func (l *Limiter) lacksRoom(of owner, bucketsMax int) bool {
	if len(l.buckets) < bucketsMax {
		return false
	}
	_, has := l.buckets[maphash.Comparable(l.seed, of)]
	return !has
}

func (l *Limiter) take(of owner, rate, amount float64, now time.Duration) time.Duration {
	if l.lacksRoom(of, BucketsMax-int(Kinds)) {
		of = owner{kind: of.kind, shared: true}
	}
	key, tokens, debtMax := maphash.Comparable(l.seed, of), rate*Burst.Seconds(), byteDebtMax
	if b, has := l.buckets[key]; has {
		tokens = min(tokens, b.tokensAt(now))
	}
	if of.kind == Request {
		debtMax = requestDebtMax
	}
	if tokens = max(tokens-amount, -rate*debtMax.Seconds()); amount > 0 {
		l.buckets[key] = bucket{tokens, rate, now}
	}
	return time.Duration(max(0, -tokens/rate) * float64(time.Second))
}

// Stats is what a Limiter has done.
type Stats struct {
	// Throttles counts the charges that left a client in debt, and ThrottledSeconds adds up the waits that they asked for.
	Throttles        [Kinds]int64
	ThrottledSeconds [Kinds]float64
	Buckets          int
}

// Stats returns the counts so far.
func (l *Limiter) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sweep()
	l.stats.Buckets = len(l.buckets)
	return l.stats
}
