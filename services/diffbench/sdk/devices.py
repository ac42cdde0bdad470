"""The target devices, with the `target_device_id` of each."""

DEFAULT_DEVICE = "cpu"

DEVICE_IDS = {
    "cpu": "b92cadd5-7c12-48d5-bd6d-610b94e89fc1",
    "cpu-native": "f9361c31-1a94-4b9c-94b4-41adbf8bb732",
    "cuda": "455ff757-90d6-493d-bb0b-9865b592aab2",
}
