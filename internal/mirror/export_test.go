package mirror

import "time"

func init() { tombstoneLifeMin = 200 * time.Millisecond }
