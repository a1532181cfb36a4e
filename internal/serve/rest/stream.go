package rest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/model/record"
)

const (
	eventStreamType = "text/event-stream"
	// keepAlivePeriod is under the idle timeouts of common proxies.
	keepAlivePeriod = 15 * time.Second
	// exactPartitionsMax is the most partitions for which every event has an ID. An ID names
	// each partition, so beyond this only the last event of a batch has one.
	exactPartitionsMax = 32
	// writeBytes is how much text is gathered for one write. JSON can be many times its records' size.
	writeBytes = 256 << 10
)

// textBuffers are shared, so that a stream which waits for records holds none.
var textBuffers = sync.Pool{New: func() any { return new([]byte) }}

// recordStream writes records as JSON Lines or as server-sent events.
type recordStream struct {
	w    http.ResponseWriter
	live bool // flush each write
	// positions holds the next offset of each partition for events, and is nil for lines.
	positions map[int32]int64
	topicID   string // starts each event's ID, unless it is empty
	epoch     string // is added to each line, unless it is empty

	mu      sync.Mutex // orders writes with keepAlive's
	started bool
}

// start sends the header, unless that has been done.
func (s *recordStream) start() error {
	if s.positions == nil || !s.live {
		return s.write(nil)
	}
	// With an ID from the outset, a client that reconnects before the first record misses nothing.
	return s.write(append(s.appendEventID(nil), '\n'))
}

func (s *recordStream) write(data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.started {
		s.started = true
		setContentType(s.w, "application/x-ndjson")
		if s.positions != nil {
			setContentType(s.w, eventStreamType)
		}
		s.w.Header().Set("Cache-Control", "no-store")
		s.w.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	}
	if _, err := s.w.Write(data); err != nil || !s.live {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}

func (s *recordStream) send(records []record.Record) error {
	buffer := textBuffers.Get().(*[]byte)
	out := (*buffer)[:0]
	defer func() {
		*buffer = out
		textBuffers.Put(buffer)
	}()
	for i := range records {
		if len(out) >= writeBytes {
			if err := s.write(out); err != nil {
				return err
			}
			out = out[:0]
		}
		r := &records[i]
		if s.positions == nil {
			if out = recordjson.Append(out, r); s.epoch != "" {
				out = append(append(append(out[:len(out)-1], `,"epoch":"`...), s.epoch...), `"}`...)
			}
			out = append(out, '\n')
			continue
		}
		s.positions[r.Partition] = r.Offset + 1
		if len(s.positions) <= exactPartitionsMax || i == len(records)-1 {
			out = s.appendEventID(out)
		}
		out = append(recordjson.Append(append(out, "data: "...), r), "\n\n"...)
	}
	return s.write(out)
}

// fail reports err in whatever way is still open. It returns err if nothing has been sent.
func (s *recordStream) fail(err error) error {
	if !s.started {
		return err
	}
	text, _ := json.Marshal(failure{err.Error()}) // A string always encodes.
	s.live = true
	if s.positions != nil {
		_ = s.write(fmt.Appendf(nil, "event: error\ndata: %s\n\n", text))
		return nil
	}
	_ = s.write(append(text, '\n'))
	panic(http.ErrAbortHandler) // A broken response keeps a client from taking a part for the whole.
}

// keepAlive sends comments until the function that it returns is called.
func (s *recordStream) keepAlive() (stop func()) {
	done := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() {
		for ticks := time.Tick(keepAlivePeriod); ; {
			select {
			case <-ticks:
				_ = s.write([]byte(":\n\n"))
			case <-done:
				return
			}
		}
	})
	return func() { close(done); sender.Wait() }
}

// appendEventID appends a line such as "id: TOPIC-ID/0:15,1:7", with the next offset of each partition.
func (s *recordStream) appendEventID(dst []byte) []byte {
	if dst = append(dst, "id: "...); s.topicID != "" {
		dst = append(append(dst, s.topicID...), '/')
	}
	for _, partition := range slices.Sorted(maps.Keys(s.positions)) {
		dst = append(strconv.AppendInt(dst, int64(partition), 10), ':')
		dst = append(strconv.AppendInt(dst, s.positions[partition], 10), ',')
	}
	dst[len(dst)-1] = '\n'
	return dst
}

// parseEventID reads what appendEventID writes. The topic's ID may be left out.
func parseEventID(id string) (topicID string, positions map[int32]int64, err error) {
	if id == "" {
		return "", nil, nil
	}
	if before, after, named := strings.Cut(id, "/"); named {
		topicID, id = before, after
	}
	positions = map[int32]int64{}
	for item := range strings.SplitSeq(id, ",") {
		left, right, _ := strings.Cut(item, ":")
		partition, badPartition := strconv.ParseUint(left, 10, 31)
		offset, badOffset := strconv.ParseUint(right, 10, 63)
		if badPartition != nil || badOffset != nil {
			return "", nil, fault.New(fault.InvalidRequest, "Last-Event-ID has %.40q where PARTITION:OFFSET belongs", item)
		}
		positions[int32(partition)] = int64(offset)
	}
	return topicID, positions, nil
}
