"""The diagnostic services of OBD, UDS and KWP2000, by the names that a spec uses."""

READING = {
    "obd_current_data": 0x01,
    "obd_freeze_frame": 0x02,
    "obd_stored_dtcs": 0x03,
    "obd_oxygen_tests": 0x05,
    "obd_monitor_tests": 0x06,
    "obd_pending_dtcs": 0x07,
    "obd_vehicle_information": 0x09,
    "obd_permanent_dtcs": 0x0A,
    "kwp_read_freeze_frame": 0x12,
    "kwp_read_dtcs": 0x13,
    "kwp_read_dtc_status": 0x17,
    "kwp_read_dtcs_by_status": 0x18,
    "read_dtcs": 0x19,
    "kwp_read_identification": 0x1A,
    "kwp_read_local_data": 0x21,
    "read_data": 0x22,
    "read_scaling": 0x24,
    "tester_present": 0x3E,
}
SERVICES = READING | {
    "obd_clear_dtcs": 0x04,
    "obd_control": 0x08,
    "session_control": 0x10,
    "ecu_reset": 0x11,
    "clear_dtcs": 0x14,
    "kwp_stop_session": 0x20,
    "read_memory": 0x23,  # not among the reads: it can dump firmware and keys
    "security_access": 0x27,
    "communication_control": 0x28,
    "authentication": 0x29,
    "read_periodic_data": 0x2A,  # not among the reads: it changes what an ECU sends
    "define_data": 0x2C,
    "write_data": 0x2E,
    "io_control": 0x2F,
    "kwp_io_control": 0x30,
    "routine_control": 0x31,
    "kwp_stop_routine": 0x32,
    "kwp_routine_results": 0x33,
    "request_download": 0x34,
    "request_upload": 0x35,
    "transfer_data": 0x36,
    "transfer_exit": 0x37,
    "file_transfer": 0x38,
    "kwp_write_local_data": 0x3B,
    "write_memory": 0x3D,
    "timing_parameters": 0x83,
    "secured_data": 0x84,
    "dtc_setting": 0x85,
    "response_on_event": 0x86,
    "link_control": 0x87,
}
WITH_SUB_FUNCTION = frozenset((0x10, 0x11, 0x19, 0x27, 0x28, 0x29, 0x2C, 0x31, 0x3E, 0x83, 0x85, 0x86, 0x87))
RESPONSE_BIT, NEGATIVE_RESPONSE = 0x40, 0x7F

_NAMES = {code: name for name, code in SERVICES.items()}


def service_name(code: int) -> str:
    return _NAMES.get(code, f"0x{code:02X}")


def service_code(name: str) -> int:
    return SERVICES[name] if name in SERVICES else int(name, 16)
