package kafka

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Fetch sessions (KIP-227). A session belongs to the connection that opened it, and ends with
// it. So it needs no lock and no expiry, and no other client can use or evict it.

const (
	firstEpoch = 0  // of a request that names all its partitions and opens a session
	finalEpoch = -1 // of one that names them all and wants no session

	// connectionSessionsMax is reached only through a proxy. One more closes the least recently used.
	connectionSessionsMax = 16

	// What a session is charged for itself, for a partition with its watch, and for a topic besides its name.
	sessionBytes          = 1024
	sessionPartitionBytes = 512
	sessionTopicBytes     = 128
)

// isIncremental reports whether a request names only what has changed in its session.
func isIncremental(req *kmsg.FetchRequest) bool {
	return req.Version >= fetchSessionsFrom && req.SessionEpoch != firstEpoch && req.SessionEpoch != finalEpoch
}

// fetchSessions is a connection's sessions.
type fetchSessions struct {
	all     []*fetchSession // the most recently used last
	charged int64
}

type fetchSession struct {
	*fetchSet
	id    int32
	epoch int32 // of the next request
	byID  bool  // how it names topics

	topics     map[fetchTopic]*sessionTopic
	partitions map[sessionKey]*fetchPartition
	peak       int   // the most partitions that it has had, for which its maps and lists keep room
	nameBytes  int   // of its topics, with sessionTopicBytes for each
	charged    int64 // its part of the connection's
}

type sessionTopic struct {
	fetchTopic
	partitions int
}

type sessionKey struct {
	topic *sessionTopic
	index int32
}

// open applies a request to the session that it names or asks for, and returns that session.
// It returns nil if the request is to be answered without one.
func (ss *fetchSessions) open(server *Server, req *kmsg.FetchRequest) (*fetchSession, error) {
	if req.Version < fetchSessionsFrom {
		return nil, nil
	}
	i := slices.IndexFunc(ss.all, func(s *fetchSession) bool { return s.id == req.SessionID })
	if !isIncremental(req) {
		if i >= 0 {
			ss.close(server, i)
		}
		if req.SessionEpoch == finalEpoch {
			return nil, nil
		}
		return ss.create(server, req), nil
	}

	if i < 0 {
		return nil, fault.New(fault.UnknownFetchSession, "this connection has no fetch session %d", req.SessionID)
	}
	s := ss.all[i]
	switch {
	case req.SessionEpoch != s.epoch:
		return nil, fault.New(fault.FetchSessionEpoch, "fetch session %d is at epoch %d, not %d", s.id, s.epoch, req.SessionEpoch)
	case s.byID != (req.Version >= fetchTopicIDsFrom):
		return nil, fault.New(fault.FetchSessionTopicIDs, "fetch session %d cannot mix topics' names and IDs", s.id)
	}
	s.update(req)
	s.forget(req.ForgottenTopics)
	switch {
	case len(s.partitions) == 0:
		ss.close(server, i)
		return nil, nil
	case !ss.charge(server, s, s.bytes()):
		ss.close(server, i)
		return nil, fault.New(fault.UnknownFetchSession, "fetch session %d has outgrown the memory for sessions", s.id)
	}
	ss.all = append(slices.Delete(ss.all, i, i+1), s)
	return s, nil
}

// create returns a new session for a request's partitions, or nil if there is no memory for it.
func (ss *fetchSessions) create(server *Server, req *kmsg.FetchRequest) *fetchSession {
	if len(ss.all) == connectionSessionsMax {
		ss.close(server, 0)
	}
	s := &fetchSession{byID: req.Version >= fetchTopicIDsFrom}
	most := int64(sessionBytes)
	for _, t := range req.Topics {
		most += int64(sessionTopicBytes + len(t.Topic) + sessionPartitionBytes*len(t.Partitions))
	}
	if !ss.charge(server, s, most) {
		server.warn("a Fetch gets no session, since the memory for sessions is used up", "needs_bytes", most)
		return nil
	}
	for s.id == 0 || slices.ContainsFunc(ss.all, func(other *fetchSession) bool { return other.id == s.id }) {
		s.id = rand.Int32()
	}
	s.fetchSet, s.topics, s.partitions = newFetchSet(), map[fetchTopic]*sessionTopic{}, map[sessionKey]*fetchPartition{}
	s.rechecked = uptime()
	s.update(req)
	ss.all = append(ss.all, s)
	return s
}

// charge sets the memory that s is counted for, unless that takes the connection or the server over its limit.
func (ss *fetchSessions) charge(server *Server, s *fetchSession, bytes int64) bool {
	more, limit := bytes-s.charged, server.cfg.SessionBytesMax
	if more == 0 {
		return true
	}
	if total := server.sessionBytes.Add(more); more > 0 && (total > limit || ss.charged+more > limit/4) {
		server.sessionBytes.Add(-more)
		return false
	}
	s.charged, ss.charged = bytes, ss.charged+more
	return true
}

func (ss *fetchSessions) close(server *Server, i int) {
	ss.all[i].reset()
	ss.charge(server, ss.all[i], 0)
	ss.all = slices.Delete(ss.all, i, i+1)
}

func (ss *fetchSessions) closeAll(server *Server) {
	for len(ss.all) > 0 {
		ss.close(server, 0)
	}
}

func (s *fetchSession) bytes() int64 {
	return int64(sessionBytes + sessionPartitionBytes*s.peak + s.nameBytes)
}

// update adds or changes the partitions that a request names, and moves to the next epoch.
func (s *fetchSession) update(req *kmsg.FetchRequest) {
	s.epoch = s.epoch%math.MaxInt32 + 1
	for _, asked := range req.Topics {
		if len(asked.Partitions) == 0 {
			continue
		}
		t := s.topics[fetchTopic{asked.Topic, asked.TopicID}]
		if t == nil {
			t = &sessionTopic{fetchTopic: fetchTopic{strings.Clone(asked.Topic), asked.TopicID}}
			s.topics[t.fetchTopic] = t
			s.nameBytes += sessionTopicBytes + len(t.name)
		}
		for i := range asked.Partitions {
			key := sessionKey{t, asked.Partitions[i].Partition}
			p := s.partitions[key]
			if p == nil {
				p = &fetchPartition{of: &t.fetchTopic, told: noEnds}
				s.partitions[key] = p
				t.partitions++
			}
			p.asked = askedOf(&asked.Partitions[i])
			s.makeDue(p)
		}
	}
	s.peak = max(s.peak, len(s.partitions))
}

// forget removes partitions, and ignores those that the session lacks.
func (s *fetchSession) forget(topics []kmsg.FetchRequestForgottenTopic) {
	for _, named := range topics {
		t := s.topics[fetchTopic{named.Topic, named.TopicID}]
		if t == nil {
			continue
		}
		for _, index := range named.Partitions {
			if p := s.partitions[sessionKey{t, index}]; p != nil {
				delete(s.partitions, sessionKey{t, index})
				s.unwatch(p)
				p.forgotten = true
				t.partitions--
			}
		}
		if t.partitions == 0 {
			delete(s.topics, t.fetchTopic)
			s.nameBytes -= sessionTopicBytes + len(t.name)
		}
	}
	s.due = slices.DeleteFunc(s.due, func(p *fetchPartition) bool { return p.forgotten })
}
