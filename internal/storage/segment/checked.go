package segment

import (
	"errors"
	"hash/crc32"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

const (
	// checkedRunsMax is how many separate runs of checked batches a segment remembers.
	// Beyond it the shortest is forgotten, and checked again when it is next sent.
	checkedRunsMax = 32
	// freshFor is the longest that written bytes are sent unchecked. They come from the
	// page cache meanwhile, so they cannot have suffered on the disk.
	freshFor = 2 * time.Second
)

// run is the batches of a segment between two boundaries.
type run struct{ from, to Mark }

func (r run) bytes() int64 { return r.to.Pos - r.from.Pos }

// checked is what this process knows about the soundness of a segment's .log file.
type checked struct {
	mu     sync.Mutex
	runs   []run // in order, and none touches another
	fresh  [2]firstWrite
	damage error
}

// firstWrite says that all from a boundary on was written no earlier than a time.
type firstWrite struct {
	from Mark
	at   time.Time
}

// wrote records a write that began at from.
func (c *checked) wrote(from Mark) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.fresh[1].at) >= freshFor/2 {
		c.fresh = [2]firstWrite{c.fresh[1], {from, time.Now()}}
	}
}

// find returns the run, up to last, that needs no check and has the first batch to reach offset.
func (c *checked) find(offset int64, last Mark) (run, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.fresh {
		if w.from.Offset <= offset && time.Since(w.at) < freshFor {
			return run{w.from, last}, true
		}
	}
	for _, r := range c.runs {
		if r.from.Offset <= offset && offset < r.to.Offset {
			return r.upTo(last), true
		}
	}
	return run{}, false
}

func (r run) upTo(last Mark) run {
	if r.to.Pos > last.Pos {
		r.to = last
	}
	return r
}

// trim ends r where the next checked run starts, if that is within it.
func (c *checked) trim(r run) run {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.runs, func(o run) bool { return o.from.Pos > r.from.Pos }); i >= 0 {
		return r.upTo(c.runs[i].from)
	}
	return r
}

// add remembers r, and returns it joined with the runs that it touches.
func (c *checked) add(r run) run {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs = slices.DeleteFunc(c.runs, func(o run) bool {
		touches := o.from.Pos <= r.to.Pos && r.from.Pos <= o.to.Pos
		if touches && o.from.Pos < r.from.Pos {
			r.from = o.from
		}
		if touches && o.to.Pos > r.to.Pos {
			r.to = o.to
		}
		return touches
	})
	if len(c.runs) == checkedRunsMax {
		shortest := slices.MinFunc(c.runs, func(a, b run) int { return int(a.bytes() - b.bytes()) })
		c.runs = slices.DeleteFunc(c.runs, func(o run) bool { return o == shortest })
	}
	i, _ := slices.BinarySearchFunc(c.runs, r, func(a, b run) int { return int(a.from.Pos - b.from.Pos) })
	c.runs = slices.Insert(c.runs, i, r)
	return r
}

// noteDamage withdraws the trust in what err shows to be damaged, and has the pool tell of it.
func (v *view) noteDamage(err error) {
	damage, ok := errors.AsType[*fault.CorruptionError](err)
	if !ok || damage.Path != v.segment.log.path {
		return
	}
	c := &v.segment.checked
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs = slices.DeleteFunc(c.runs, func(r run) bool { return r.from.Pos <= damage.Pos && damage.Pos < r.to.Pos })
	if c.fresh = [2]firstWrite{}; c.damage == nil {
		c.damage = damage
		select {
		case v.log.pool.damaged <- struct{}{}:
		default:
		}
	}
}

// Damaged delivers a value after a log of the pool has met damage. Log.Damage says which.
func (p *Pool) Damaged() <-chan struct{} { return p.damaged }

// Damage returns the first damage that was met in each segment that the log still has.
func (l *Log) Damage() (found []error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments {
		s.checked.mu.Lock()
		if s.checked.damage != nil {
			found = append(found, s.checked.damage)
		}
		s.checked.mu.Unlock()
	}
	return found
}

// checkBuffers holds the memory that batches are checked in on their way to sendfile.
var checkBuffers = sync.Pool{New: func() any { return new([]byte) }}

// check reads and checks r, whose ends are marks, and returns the checked run that then has it.
func (v *view) check(r run) (run, error) {
	buf := checkBuffers.Get().(*[]byte)
	data, err := v.readChecked(*buf, r.from, r.to)
	if cap(data) <= 2*scanBytes {
		*buf = data
	}
	checkBuffers.Put(buf)
	v.log.pool.checkedBytes.Add(r.bytes())
	if err != nil {
		v.noteDamage(err)
		return run{}, err
	}
	return v.segment.checked.add(r).upTo(v.last), nil
}

// trusted returns a run of sound batches that has the first one to reach offset. It reports
// whether the run lies in a damaged stretch.
func (v *view) trusted(offset int64) (_ run, besideDamage bool, err error) {
	if v.buffered != nil {
		return run{v.first, v.last}, false, nil
	}
	offset = max(offset, v.first.Offset)
	if r, ok := v.segment.checked.find(offset, v.last); ok {
		return r, false, nil
	}
	var stretch run
	if stretch.from, stretch.to, err = v.search(func(m Mark) bool { return m.Offset <= offset }); err != nil {
		return run{}, false, err
	}
	r, err := v.check(stretch)
	if errors.Is(err, fault.Damaged) {
		if sound, _, ok := v.salvage(nil, stretch, offset); ok {
			return sound, true, nil
		}
	}
	return r, false, err
}

// extend checks on from the end of r until it reaches pos, offset or damage. A read that starts
// at the damage reports it.
func (v *view) extend(r run, pos, offset int64) run {
	for step := int64(scanBytes); r.to.Pos < min(pos, v.last.Pos) && r.to.Offset < offset; {
		limit := min(pos, r.to.Pos+step)
		_, to, err := v.search(func(m Mark) bool { return m.Pos <= r.to.Pos || m.Pos < limit && m.Offset < offset })
		if err != nil {
			break
		}
		next, err := v.check(v.segment.checked.trim(run{r.to, to}))
		switch {
		case err == nil:
			r.to = next.to
		case step > 1:
			step = 1 // One stretch at a time, up to the damaged one.
		default:
			return r
		}
	}
	return r
}

// salvage reads over buf a damaged stretch between two neighbouring marks, and returns the
// sound batches in it around the first one to reach offset. There are none unless the chain
// proves where each batch starts and which offsets it has.
func (v *view) salvage(buf []byte, stretch run, offset int64) (sound run, data []byte, ok bool) {
	data, err := v.appendBytes(buf[:0], stretch.from.Pos, stretch.to.Pos)
	if err != nil {
		return run{}, nil, false
	}
	batches := slices.Collect(batch.All(data))
	end := stretch.from
	for _, b := range batches {
		end = end.after(b)
	}
	changed := -1
	if end.Chain != stretch.to.Chain {
		if changed = changedByte(end.Chain^stretch.to.Chain, len(batches)*batch.PrefixSize); changed < 0 {
			return run{}, nil, false
		}
		changed /= batch.PrefixSize
	}
	if end.Pos != stretch.to.Pos {
		return run{}, nil, false
	}
	sound = run{stretch.from, stretch.from}
	for i, b := range batches {
		if _, err := batch.Check(b); err == nil && i != changed && checkHeader(b, sound.to, stretch.to) == nil {
			sound.to = sound.to.after(b)
			continue
		}
		if sound.to.Offset > offset && sound.bytes() > 0 {
			break
		}
		// The damaged batch may have had any offset below those of the next.
		if i+1 == len(batches) || i+1 == changed || batches[i+1].BaseOffset() > offset {
			return run{}, nil, false
		}
		next := Mark{Offset: batches[i+1].BaseOffset(), Pos: sound.to.Pos + int64(len(b))}
		sound = run{next, next}
	}
	return sound, data[sound.from.Pos-stretch.from.Pos : sound.to.Pos-stretch.from.Pos], sound.to.Offset > offset
}

// changedByte returns which one of n bytes has changed, given the difference that this made to
// their CRC32C, or -1 if no one byte explains it. A CRC is linear, so running the difference
// backwards leads to the change alone.
func changedByte(difference uint32, n int) int {
	for i := n - 1; i >= 0; i-- {
		for range 8 {
			if difference>>31 == 1 {
				difference = (difference^crc32.Castagnoli)<<1 | 1
			} else {
				difference <<= 1
			}
		}
		if difference < 1<<8 {
			return i
		}
	}
	return -1
}
