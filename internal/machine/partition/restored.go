package partition

// Restored returns a backup's partition as a restore must start with it: with so many offsets
// left unused, since the lost history may have given them out. A mirrored partition goes on from
// its source's next offset, and one without its settings yet may turn out to be mirrored.
func Restored(state []byte, unused int64) ([]byte, error) {
	s, err := decodeSaved(state)
	if err != nil || s.State.Config == nil || s.State.Config.mirrored() {
		return state, err
	}
	s.State.Ends.Next += unused
	s.State.DenseFrom = s.State.Ends.Next
	return s.encode()
}
