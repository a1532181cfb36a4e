package batch

import "slices"

// plain is the layout of a record that has no headers, and no number longer than two bytes.
// Most records are plain, and are read and written at a fraction of the general cost.
type plain struct {
	timeDelta, offsetDelta int
	key, value             extent
}

// extent is where a field lies. A null field starts at zero.
type extent struct{ from, to int32 }

func (e extent) in(data []byte) []byte {
	if e.from == 0 {
		return nil
	}
	return data[e.from:e.to:e.to]
}

// read returns the size of the record that starts data, or zero unless it is plain and well
// formed. Any other is left for Next to judge.
func (p *plain) read(data []byte) int {
	length, pos := readShort(data, 0)
	end := pos + length>>1
	timeDelta, pos := readShort(data, pos+1)
	offsetDelta, pos := readShort(data, pos)
	keyLength, key := readShort(data, pos)
	valueLength, value := readShort(data, key+keyLength>>1)
	pos = value + valueLength>>1
	// Odd is negative, and 1 is the -1 that stands for null.
	if (length|timeDelta|offsetDelta)&1 != 0 || keyLength&1 != 0 && keyLength != 1 || valueLength&1 != 0 && valueLength != 1 ||
		end > len(data) || pos != end-1 || data[pos] != 0 {
		return 0
	}
	*p = plain{timeDelta: timeDelta >> 1, offsetDelta: offsetDelta >> 1}
	if keyLength != 1 {
		p.key = extent{int32(key), int32(key + keyLength>>1)}
	}
	if valueLength != 1 {
		p.value = extent{int32(value), int32(pos)}
	}
	return end
}

// skim adds to sum the plain records that come next, while each has the expected offset and
// a time that is not before the greatest so far. It needs Next to have read the first record,
// and leaves it.Record stale but for its Index.
func (it *Iter) skim(sum *Summary) {
	data, index, left, latest := it.data, it.Index, it.left, sum.MaxTime
	for p := new(plain); left > 0; left-- {
		size := p.read(data)
		at := Time{Millis: it.baseTime + int64(p.timeDelta)}
		if size == 0 || p.offsetDelta != index+1 || at.Before(latest) {
			break
		}
		data, index, latest = data[size:], index+1, at
		if p.key.from == 0 && sum.FirstNullKey < 0 {
			sum.FirstNullKey = index
		}
	}
	it.data, it.Index, it.left, sum.MaxTime = data, index, left, latest
}

// readShort decodes a varint of one or two bytes, and leaves it zigzagged. If there is none,
// the position that it returns is past the end of data, and so stays there through later calls.
func readShort(data []byte, pos int) (zigzag, next int) {
	if pos+1 < len(data) {
		a, b := int(data[pos]), int(data[pos+1])
		if a < 0x80 {
			return a, pos + 1
		}
		if b < 0x80 {
			return a&0x7f | b<<7, pos + 2
		}
	}
	return 0, len(data) + 1
}

// shortMax is the largest number whose varint takes two bytes.
const shortMax = 1<<13 - 1

// addPlain adds a record without headers at a fraction of Add's cost, if all its numbers are short.
func (b *Builder) addPlain(timeDelta int64, key, value []byte) bool {
	const fixedMax = 1 + 4*2 + 1 // attributes, four numbers and the count of headers
	start, delta := len(b.buf), int(b.count)
	if uint64(timeDelta) > shortMax || delta > shortMax || fixedMax+len(key)+len(value) > shortMax {
		return false
	}
	size := 2 + shortSize(int(timeDelta)) + shortSize(delta) + shortSize(len(key)) + len(key) + shortSize(len(value)) + len(value)
	buf := slices.Grow(b.buf, 2+size)[:start+shortSize(size)+size]
	pos := putShort(buf, start, size)
	buf[pos] = 0
	pos = putShort(buf, putShort(buf, pos+1, int(timeDelta)), delta)
	for _, field := range [...][]byte{key, value} {
		if field == nil {
			buf[pos] = 1 // -1
			pos++
			continue
		}
		pos = putShort(buf, pos, len(field))
		pos += copy(buf[pos:], field)
	}
	buf[pos] = 0
	b.buf = buf
	b.count++
	return true
}

func shortSize(n int) int {
	if n < 0x40 {
		return 1
	}
	return 2
}

// putShort writes the varint of n, from 0 to shortMax, and returns the position after it.
func putShort(buf []byte, pos, n int) int {
	if n < 0x40 {
		buf[pos] = byte(n << 1)
		return pos + 1
	}
	buf[pos], buf[pos+1] = byte(n<<1)|0x80, byte(n>>6)
	return pos + 2
}
