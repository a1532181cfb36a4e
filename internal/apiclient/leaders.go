package apiclient

import (
	"sync"
	"time"
)

const (
	// logsMax bounds the partitions whose leaders are remembered. Past it, all are learnt afresh.
	logsMax = 1 << 16
	// shunFor is how long an address that failed is not chosen for being a leader's.
	shunFor = 30 * time.Second
	// anyServer, as an index of Conn.servers, is whichever is current.
	anyServer = -1
)

// logName names a partition, or with anyPartition the topic of a routed append.
type logName struct {
	topic     string
	partition int32
}

const anyPartition = -1

// leaders learns from the answers to appends which address leads each partition, to save
// the hop by which another node would forward. It is only ever a hint, and chooses only among
// the addresses that the user gave, so a login goes nowhere else.
type leaders struct {
	mu       sync.Mutex
	leaderOf map[logName]int32
	servers  []serverState // by index of Conn.servers
}

type serverState struct {
	node   int32 // zero until it has answered
	failed time.Time
}

// choose returns the leader's address or, if that is not known, one that has yet to say which node it is.
func (l *leaders) choose(log logName) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	leader, choice := l.leaderOf[log], anyServer
	for i, s := range l.servers {
		switch {
		case leader == 0 || time.Since(s.failed) < shunFor:
		case s.node == leader:
			return i
		case s.node == 0:
			choice = i
		}
	}
	return choice
}

func (l *leaders) learn(log logName, server int, node, leader int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leaderOf == nil || len(l.leaderOf) == logsMax {
		l.leaderOf = map[logName]int32{}
	}
	l.leaderOf[log], l.servers[server] = leader, serverState{node: node}
}

func (l *leaders) shun(server int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.servers[server].failed = time.Now()
}

// route, in a request's context, asks Do for a server and is told which it used.
type route struct{ wanted, used int }

type routeKey struct{}
