package batch

// skim adds the plain records that come next to sum, at a fraction of Next's cost. A plain
// record has no headers, the expected offset, a time that is not before the greatest so far,
// and numbers of at most two bytes. It stops before any other, and leaves Next to judge it.
// It needs Next to have read the first record, and leaves it.Record stale but for its Index.
func (it *Iter) skim(sum *Summary) {
	data, index, left, latest := it.data, it.Index, it.left, sum.MaxTime
	for ; left > 0; left-- {
		length, pos := readShort(data, 0)
		end := pos + length>>1
		if length&1 != 0 || end > len(data) {
			break
		}
		timeDelta, pos := readShort(data, pos+1)
		offsetDelta, pos := readShort(data, pos)
		keyLength, pos := readShort(data, pos)
		valueLength, pos := readShort(data, pos+keyLength>>1)
		pos += valueLength >> 1
		// Odd is negative, and 1 is the -1 that stands for null.
		if offsetDelta != 2*(index+1) || timeDelta&1 != 0 || keyLength&1 != 0 && keyLength != 1 || valueLength&1 != 0 && valueLength != 1 ||
			pos != end-1 || data[pos] != 0 {
			break
		}
		at := Time{Millis: it.baseTime + int64(timeDelta>>1)}
		if at.Before(latest) {
			break
		}
		data, index, latest = data[end:], index+1, at
		if keyLength == 1 && sum.FirstNullKey < 0 {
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
